"""The data model, and reading it from result files and observer logs."""
