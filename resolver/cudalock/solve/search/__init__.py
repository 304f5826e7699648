"""Finding releases that meet a set of needs, or a proof that there are none."""
