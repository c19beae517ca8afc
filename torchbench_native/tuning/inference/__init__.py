"""Tuning steps for inference."""
