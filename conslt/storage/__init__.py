"""Reading users' files with clear errors, and writing records atomically."""
