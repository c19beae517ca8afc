"""`memory`: predicts a call's peak memory, and finds the largest sizes within a limit."""
