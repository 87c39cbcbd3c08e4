"""Runs, laid out for people."""
