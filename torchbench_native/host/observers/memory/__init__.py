"""The observers behind `memory`."""
