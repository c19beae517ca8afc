"""The code that runs in the model's process, which is a worker or the caller's process.

It imports only torch and the standard library, so it works in an environment where this package is
not installed.
"""
