"""Losses, the training loop and a run's folder."""
