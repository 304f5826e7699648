"""Linking a lock's conda packages."""
