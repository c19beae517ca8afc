"""Reads the traces that torch.profiler writes, and explains them. It needs no torch."""
