"""Finding out why a request or an environment cannot work."""
