"""The text that checks send: built in, or from the user's files."""
