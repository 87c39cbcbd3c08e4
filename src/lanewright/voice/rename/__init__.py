"""Replace the names in a corpus, and prove that they are gone."""
