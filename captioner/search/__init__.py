"""The one search, its filters, and words from its tokens. Nothing here imports torch.

Shapes: P inputs, K beams an input, N open beams of all inputs, T steps, V tokens in all.
"""
