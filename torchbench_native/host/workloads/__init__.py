"""Workloads, which define what one sample is. They are registered in spec.py."""
