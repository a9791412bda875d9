"""Knowledge distillation: training on the predictions of an ensemble of finished models."""
