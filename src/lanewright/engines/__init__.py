"""What is known about each engine, one folder each."""
