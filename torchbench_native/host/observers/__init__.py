"""Observers, which wrap a workload to look inside its calls."""
