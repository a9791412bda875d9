"""Corpora that are known by name."""
