"""Runtimes for files that hold weights without code."""
