# compact distilled from the models of --teacher, with a reverse model instead of the lexicon. docs/results.md has its scores.
preset: compact
model: {reverse_layers: 2}
train: {max_epochs: 8, label_smoothing: 0}
distillation: {weight: 0.6, synthetic_ratio: 1}
decode: {beam: 64, lexicon_weight: 0}
