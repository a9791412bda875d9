"""Corpora: finding, reading, checking and batching them."""
