"""What Python code imports of other packages."""
