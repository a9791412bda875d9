# An example space: conslt search --space tune/space.yaml
# Any setting takes a range, or a list of choices.
contrastive.weight: [0, 0.1, 0.5]
contrastive.distance: [kl, cosine]
contrastive.temperature: {low: 0.03, high: 10, log: true, first: 0.1}
train.label_smoothing: {low: 0, high: 0.3}
model.decoder_layers: {low: 1, high: 3}
