"""Many requests at once: the traffic, the engine's gauges meanwhile, and the sweep."""
