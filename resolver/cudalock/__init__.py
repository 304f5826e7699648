"""Resolve, lock, install and validate GPU software. The command line is the public interface."""

__version__ = "0.4.0"
