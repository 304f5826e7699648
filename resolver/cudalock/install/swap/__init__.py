"""Swapping a new environment in, with the user's files."""
