"""The parts of a result that only one command fills in."""
