"""Each wraps the forward workload, and looks inside its calls."""
