"""The user's own requests on both sides: do they get as good replies, the same distributions, and as soon?"""
