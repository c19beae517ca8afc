"""The observer behind `count` and `profile`."""
