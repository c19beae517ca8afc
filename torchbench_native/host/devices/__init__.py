"""Accelerators: timing their kernels, watching their state, and measuring their limits."""
