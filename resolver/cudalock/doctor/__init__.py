"""Examining an environment that exists already, without changing it."""
