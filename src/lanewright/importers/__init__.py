"""From the way an engine is started today to a lane file."""
