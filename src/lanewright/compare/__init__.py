"""Compare a candidate with a baseline, and record the run."""
