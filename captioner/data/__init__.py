"""Photos, text, datasets, the feature cache and batches."""
