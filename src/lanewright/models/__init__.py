"""Finding, fetching and converting weights."""
