"""Builds a model in every runtime that it can reach, checks each, and ranks them."""
