"""Measures of captions, translations and attention maps."""
