"""Makes a model's inputs: from a description, a signature, a config or real examples."""
