"""Benchmarks of whether the tool's figures and verdicts are true."""
