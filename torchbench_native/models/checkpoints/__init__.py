"""Reads checkpoints, and finds the weights in them."""
