"""Proving that an environment loads and computes on the GPU."""
