"""Settings as people type them. Nothing here needs torch."""
