"""The parts of the training workload: its loss, optimiser, clock and restoring of state."""
