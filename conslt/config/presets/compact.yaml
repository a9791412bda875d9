# The default for glosses, sized for one CPU core. docs/results.md has its scores.
model: {width: 128, feed_forward: 512, encoder_layers: 2, decoder_layers: 2, heads: 4, dropout: 0.078, init_gain: 0.5}
# The search on PHOENIX14T chose no contrastive loss. τ and K are the paper's, and take effect once α is above 0.
contrastive: {temperature: 0.1, weight: 0, negatives: 500}
train:
  max_epochs: 10
  batch_size: 1500
  min_batches: 25
  optimizer: muon
  learning_rate: 1.0e-2
  warmup_steps: 100
  weight_decay: 0.4
  average_decay: 0.995
decode: {beam: 32, lexicon_weight: 0.6, ranking: consensus}
