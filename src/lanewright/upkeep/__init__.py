"""Looking after a machine: what is wrong with it, and what takes its disk."""
