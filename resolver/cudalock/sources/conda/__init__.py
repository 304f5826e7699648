"""conda channels and their packages."""
