"""Views of a Result."""
