"""Tuning steps for a CUDA device."""
