"""Making an environment from a lock, beside the one that it replaces."""
