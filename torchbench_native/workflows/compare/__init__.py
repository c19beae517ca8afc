"""Verdicts: on models that take turns, and on measurements that were saved."""
