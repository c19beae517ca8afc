"""Runtimes, which execute models. They are listed in registry.py."""
