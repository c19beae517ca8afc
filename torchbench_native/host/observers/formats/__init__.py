"""The observer behind `formats`."""
