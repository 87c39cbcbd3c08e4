"""Tool calls, as agents make them."""
