"""Verdicts on interleaved models and on saved measurements."""
