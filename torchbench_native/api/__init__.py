"""The Python API. docs/python.md introduces it."""
