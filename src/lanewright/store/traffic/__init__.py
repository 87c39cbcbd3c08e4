"""Recorded requests. They have a file of their own, since they are the users' text and runs are not."""
