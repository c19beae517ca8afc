"""Executors, which decide the process that a replicate runs in."""
