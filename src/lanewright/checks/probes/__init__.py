"""One measurement of a running engine per file."""
