"""A package's releases, and whether each suits the target, apart from any search."""
