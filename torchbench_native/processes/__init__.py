"""Where measurements run: executors, and the workers behind them."""
