"""What answers requests: an engine that Lanewright starts, or one that is already running."""
