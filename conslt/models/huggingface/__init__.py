"""Pretrained encoder-decoders from Hugging Face. Importing this package does not import transformers."""
