"""Workloads: what is one sample? spec.py has the table of these."""
