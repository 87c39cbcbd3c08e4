"""Compare two checkpoints from their headers."""
