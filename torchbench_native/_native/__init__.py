"""Finds or builds the C++ extension. The extension is loaded when `core` is imported."""
