"""Results as English and as JSON."""
