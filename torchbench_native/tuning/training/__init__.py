"""Tuning steps for training."""
