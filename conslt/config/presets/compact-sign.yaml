# The default for features, sized for one CPU core. docs/results.md has its scores and its search.
data: {input: features, pose_features: true, frame_stride: 2, frame_pooling: concatenate}
augment: {speed: 0.15, frame_dropout: 0.08, affine: 0.1, mirror: 0.05, hand_dropout: 0.35}
model:
  width: 96
  feed_forward: 128
  conv_layers: 3
  encoder_layers: 1
  decoder_layers: 1
  heads: 4
  dropout: 0.1
  init_gain: 0.5
contrastive: {temperature: 0.1, weight: 0, negatives: 500}
train:
  max_epochs: 16
  batch_size: 64
  batch_unit: sentences
  min_batches: 25
  optimizer: muon
  learning_rate: 1.5e-2
  warmup_steps: 50
  weight_decay: 0.1
  average_decay: 0.995
