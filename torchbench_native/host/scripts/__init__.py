"""The code that runs inside a user's script: it protects files, finds the loop and times it."""
