"""Stopping rules, which decide when there are enough samples."""
