"""Readers of Python source, which is never run."""
