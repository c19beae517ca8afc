"""The observer behind `trace`."""
