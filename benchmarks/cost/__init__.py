"""Benchmarks of what measuring costs, in time and memory."""
