# Trains in seconds on the synthetic frames of demo-sign.
preset: demo
data: {input: features, frame_stride: 2}
train: {batch_size: 28, batch_unit: sentences, ctc_weight: 1}
