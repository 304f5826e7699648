"""Mending a lock whose environment fails validation."""
