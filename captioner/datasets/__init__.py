"""Datasets: a reader for each layout, boxes, the feature cache and batches."""
