"""What a project's own code imports and uses."""
