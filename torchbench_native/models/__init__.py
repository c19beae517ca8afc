"""What every runtime and source needs: files, checkpoints, inputs, outputs and state."""
