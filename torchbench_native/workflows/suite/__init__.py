"""Measures many cases, on one machine or under torchrun, into one Result."""
