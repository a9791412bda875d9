"""One module for each workflow: search, multi-seed training, ablation, comparison and status."""
