"""Watch a promoted revision under real traffic, and roll it back if it does clear harm."""
