"""Parses logs of PyTorchObserver records."""
