"""The `tune` workflow: search for a faster recipe, check it, and prove its gain."""
