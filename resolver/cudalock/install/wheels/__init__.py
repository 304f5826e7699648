"""Installing a lock's wheels, and building its sources."""
