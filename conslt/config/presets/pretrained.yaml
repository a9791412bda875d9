# The default with model.pretrained.
model: {dropout: 0.1}
# KL divergences between states and embeddings vary 100-fold between models, so no τ suits all. Cosines do not.
contrastive: {distance: cosine, temperature: 0.2, weight: 0, negatives: 500}
train:
  max_epochs: 20
  patience: 4
  batch_size: 512
  accumulation_steps: 2
  min_batches: 25
  learning_rate: 3.0e-4
  warmup_steps: 200
  max_gradient_norm: 1
decode: {beam: 5}
