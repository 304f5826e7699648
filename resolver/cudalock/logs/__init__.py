"""Recognising pasted error messages."""
