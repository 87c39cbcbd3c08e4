"""Find the settings, or the first build, that make one lane fail a check against another."""
