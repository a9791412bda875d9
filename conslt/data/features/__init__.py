"""Per-frame features: their file formats, their join to rows, and the cache that trials share."""
