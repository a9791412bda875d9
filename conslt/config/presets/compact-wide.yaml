# compact at twice the width, for nearly three times the compute.
preset: compact
model: {width: 256, feed_forward: 1024, dropout: 0.15}
train: {max_epochs: 8, learning_rate: 7.0e-3}
