"""The per-layer rows of counts, profiles and traces."""
