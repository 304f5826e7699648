"""Fixes of particular kinds, which the general search does not find."""
