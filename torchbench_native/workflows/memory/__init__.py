"""`memory`: the peak of a call before it is made, and the largest sizes within a limit."""
