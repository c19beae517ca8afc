"""Runs a model's code from another git revision, without touching the working tree."""
