"""The host's side of `tune`."""
