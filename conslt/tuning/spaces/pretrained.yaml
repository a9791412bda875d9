# For the presets pretrained and pretrained-lora, whose contrastive loss uses cosine distances.
contrastive.temperature: {low: 0.03, high: 1, log: true}
contrastive.weight: {low: 0.02, high: 2, log: true, first: 0.5}
model.dropout: {low: 0, high: 0.3}
train.learning_rate: {low: 2.0e-5, high: 3.0e-3, log: true}
