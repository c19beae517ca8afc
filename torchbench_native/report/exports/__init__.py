"""Files for other programs, with numbers as numbers."""
