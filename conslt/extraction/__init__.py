"""From videos to features, with a frozen extractor. The libraries of the extras are imported on first use."""
