"""Turns the examples of --data into a model's arguments, with a module for each kind of data."""
