"""The two kinds of model that make tokens: those of transformers, and functions that yield."""
