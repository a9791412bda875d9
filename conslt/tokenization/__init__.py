"""Text normalization and tokenizers."""
