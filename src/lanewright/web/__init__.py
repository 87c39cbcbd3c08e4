"""The Observatory: lanes, canaries and psyches in a browser."""
