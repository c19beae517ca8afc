"""Token generation, by a transformers model or by a function that yields tokens."""
