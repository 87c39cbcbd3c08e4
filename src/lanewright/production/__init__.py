"""Serving lanes, and changing them without dropping a request."""
