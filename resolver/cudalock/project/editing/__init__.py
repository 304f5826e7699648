"""Changing the requirements in a project's files, and no other byte."""
