"""Renderers. Each draws any Document in one medium, and escapes user text for that medium."""
