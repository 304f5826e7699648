"""Python package indexes, and publishers' own lists of wheels."""
