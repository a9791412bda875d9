# Trains in seconds on the synthetic demo corpus.
model: {width: 64, feed_forward: 128, encoder_layers: 1, decoder_layers: 1, heads: 4, dropout: 0.1}
train:
  max_epochs: 8
  batch_size: 400
  learning_rate: 8.0e-3
  warmup_steps: 50
decode: {beam: 4}
