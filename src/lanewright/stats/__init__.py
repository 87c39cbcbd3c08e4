"""Statistics that turn samples into verdicts. No I/O."""
