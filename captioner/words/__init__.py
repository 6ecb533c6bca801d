"""Words and tokens, the word bank, and what is known of a language. Nothing here imports torch."""
