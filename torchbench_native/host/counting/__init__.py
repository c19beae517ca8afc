"""Counts a call's arithmetic, weights and memory, for workloads and observers alike."""
