"""What a model is, how to open it and what to feed it."""
