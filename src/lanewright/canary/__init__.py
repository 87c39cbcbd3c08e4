"""Twin, prove, probe, judge."""
