"""Tuning steps for any workload."""
