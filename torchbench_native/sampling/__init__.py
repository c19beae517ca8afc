"""The sampling loop, its warm-up, and the rules that stop it."""
