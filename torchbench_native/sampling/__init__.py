"""The one loop that takes samples, its warm-up, and the rules that stop it."""
