"""Sources, which define where a model comes from. They are registered in spec.py."""
