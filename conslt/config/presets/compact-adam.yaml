# Wider than compact, and trained with Adam.
model: {width: 256, feed_forward: 512, encoder_layers: 2, decoder_layers: 2, heads: 4, dropout: 0.25}
train:
  max_epochs: 30
  batch_size: 1500
  min_batches: 25
  learning_rate: 1.5e-3
  warmup_steps: 250
  average_decay: 0.997
