"""Finding pictures, and loading each as the same upright sRGB. Nothing here imports torch."""
