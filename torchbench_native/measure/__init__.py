"""Taking measurements.

A coordinator decides what to sample and when to stop, and never imports torch. A host holds the
models and runs the native loop, in a worker or in the caller's process. Host-side modules import
only torch and the standard library, so they run in an environment without this package.
"""
