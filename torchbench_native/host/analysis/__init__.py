"""Where a model's time, arithmetic and memory go. All of it runs on the host's side."""
