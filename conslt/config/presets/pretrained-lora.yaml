# The default with model.pretrained and model.lora_rank.
preset: pretrained
model: {lora_rank: 16}
train: {learning_rate: 1.0e-3}
