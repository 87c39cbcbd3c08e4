"""Series of comparisons: a matrix of settings, calibration, and the longest prompt that is served."""
