"""Where a model comes from. spec.py has the table of these."""
