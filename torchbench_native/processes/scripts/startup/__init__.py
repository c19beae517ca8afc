"""This folder goes on a script's PYTHONPATH, so it must hold no other module."""
