"""From a lane file to a running engine."""
