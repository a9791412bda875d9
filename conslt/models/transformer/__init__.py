"""The built-in encoder-decoder Transformer."""
