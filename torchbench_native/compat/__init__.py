"""Thin adapters that offer the APIs of other tools under their original names."""
