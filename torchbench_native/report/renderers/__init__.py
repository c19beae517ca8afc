"""Each draws any Document, and escapes the users' text in it for its own medium."""
