"""Chooses a model's inputs, and feeds them to its calls."""
