# `first` is trial 0's value: the paper's. Without it, trial 0 takes the preset's.
contrastive.temperature: {low: 0.05, high: 100, log: true, first: 0.1}
contrastive.weight: {low: 0.02, high: 2, log: true, first: 0.5}
contrastive.negatives: {low: 16, high: 2000, log: true, first: 500}
model.dropout: {low: 0.05, high: 0.5}
train.learning_rate: {low: 2.0e-4, high: 1.0e-2, log: true}
train.label_smoothing: {low: 0, high: 0.4}
model.width: [64, 128, 256, 384, 512]
model.feed_forward: [128, 256, 512, 1024, 2048]
model.encoder_layers: {low: 1, high: 4}
model.decoder_layers: {low: 1, high: 4}
