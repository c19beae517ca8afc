"""Models, inputs and helpers that the benchmarks share."""
