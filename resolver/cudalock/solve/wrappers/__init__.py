"""libtorch and its wrappers for other languages, in the search."""
