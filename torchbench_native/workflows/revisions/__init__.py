"""Other versions of the user's project, from git. Nothing here writes to their repository."""
