"""Pictures made from images, words and arrays."""
