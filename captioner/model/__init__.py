"""Encoders, attention, the decoder and search: tensors in, tensors out."""
