"""One file or folder per job. Each configures a measurement and runs the sampling loop."""
