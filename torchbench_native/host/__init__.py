"""All that runs beside the model, in a worker or in the caller's process.

It imports only torch and the standard library, so it runs in an environment without this package.
"""
