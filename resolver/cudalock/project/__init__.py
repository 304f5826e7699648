"""Finding, reading and editing a project's files."""
