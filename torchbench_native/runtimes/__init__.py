"""Runtimes: what executes a model? registry.py lists them."""
