"""Finds or builds the C++ extension. Importing `core` from here is what opens it."""
