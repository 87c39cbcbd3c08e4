"""`tune`: find the best settings for a goal, in few boots, and confirm them with a canary. Start at session.py."""
