# `first` is trial 0's value: the paper's. Without it, trial 0 takes the preset's.
contrastive.temperature: {low: 0.05, high: 100, log: true, first: 0.1}
contrastive.weight: {low: 0.02, high: 2, log: true, first: 0.5}
contrastive.negatives: {low: 16, high: 2000, log: true, first: 500}
model.dropout: {low: 0.05, high: 0.5}
