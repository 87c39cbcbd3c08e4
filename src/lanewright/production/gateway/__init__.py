"""One endpoint for every lane. It forwards requests, and knows nothing of engines or revisions."""
