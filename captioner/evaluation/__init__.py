"""Caption metrics, and scoring a model on a dataset."""
