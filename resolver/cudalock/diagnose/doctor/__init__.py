"""Examining an existing environment."""
