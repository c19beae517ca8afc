"""Thin adapters under the names that people already use."""
