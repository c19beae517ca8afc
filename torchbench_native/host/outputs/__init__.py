"""Watches a model's outputs, and checks them again after the timing."""
