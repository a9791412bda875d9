# For features: compact-adam on frames average-pooled by 4, without pose preprocessing or augmentation.
preset: compact-adam
data: {input: features, frame_stride: 4}
train: {batch_size: 64, batch_unit: sentences}
