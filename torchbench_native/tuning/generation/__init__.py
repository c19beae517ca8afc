"""Tuning steps for generation."""
