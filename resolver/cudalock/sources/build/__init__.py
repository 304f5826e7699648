"""Source distributions, and running their build backends."""
