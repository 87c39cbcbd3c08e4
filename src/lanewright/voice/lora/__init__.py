"""An adapter's files: reading them, fitting them to a base, and shipping them."""
