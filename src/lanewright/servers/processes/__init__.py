"""Engine processes, and the watchdog that cleans up after them."""
