"""What is said of a result. No view knows how it will be drawn."""
