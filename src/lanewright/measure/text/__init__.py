"""The text that probes send."""
