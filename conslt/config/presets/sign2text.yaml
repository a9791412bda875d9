# The paper's features-to-text configuration.
data: {input: features}
model: {width: 512, feed_forward: 2048, encoder_layers: 3, decoder_layers: 3, heads: 8, dropout: 0.4}
contrastive: {temperature: 0.1, weight: 0.5, negatives: 500}
train:
  max_epochs: 100
  batch_size: 32
  batch_unit: sentences
  schedule: plateau
  learning_rate: 1.0e-3
  weight_decay: 1.0e-3
  label_smoothing: 0
  validate_every: 100
  patience: 40
decode: {beam: 5}
