"""Builds a model in every available runtime, checks each form, and ranks them."""
