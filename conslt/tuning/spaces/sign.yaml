# For features. The last three settings affect only poses.
train.learning_rate: {low: 5.0e-3, high: 4.0e-2, log: true}
train.weight_decay: {low: 0.05, high: 1, log: true}
model.dropout: {low: 0, high: 0.3}
augment.speed: {low: 0, high: 0.6}
augment.frame_dropout: {low: 0, high: 0.3}
augment.affine: {low: 0, high: 0.3}
augment.mirror: {low: 0, high: 0.5}
augment.hand_dropout: {low: 0, high: 0.4}
