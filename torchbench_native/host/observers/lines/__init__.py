"""Finds the lines of the user's own code that take a step's time, and what they spend it on."""
