"""The names of a model directory's files, for modules that must not import torch."""

WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.yaml"
