"""One file or folder for each job. Each makes the five choices, and hands them to the loop."""
