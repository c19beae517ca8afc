"""A view makes a Document of a Result, and a renderer draws it. Exports are for programs."""
