"""The run directory: lock, checkpoints and metrics."""
