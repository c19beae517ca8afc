"""One file per command: parse the flags, measure, render."""
