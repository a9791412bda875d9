"""A job and its typed records. Nothing here imports torch."""
