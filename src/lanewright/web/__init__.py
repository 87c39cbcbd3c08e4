"""The Observatory: runs, lanes and psyches in a browser."""
