"""How one benchmark is shown. Its workload's descriptor, or its observer, names the view."""
