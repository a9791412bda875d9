# The paper's gloss-to-text configuration.
model: {width: 512, feed_forward: 2048, encoder_layers: 2, decoder_layers: 2, heads: 8, dropout: 0.3}
contrastive: {temperature: 0.1, weight: 0.5, negatives: 500}
train:
  max_epochs: 100
  batch_size: 2048
  schedule: noam
  learning_rate: 4.8412e-4  # the peak of Noam with factor 0.6: 0.6 / sqrt(512 × 3000)
  warmup_steps: 3000
  label_smoothing: 0.1
decode: {beam: 5}
