"""Running jobs. The only package that imports Ray."""
