"""The pieces of a training step: its loss, its optimiser, its clock, and what it must undo."""
