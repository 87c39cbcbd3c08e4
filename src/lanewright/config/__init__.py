"""The lane file."""
