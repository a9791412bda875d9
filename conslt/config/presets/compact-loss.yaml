# compact with the paper's contrastive loss.
preset: compact
contrastive: {weight: 0.5}
