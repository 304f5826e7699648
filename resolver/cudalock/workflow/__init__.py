"""What each command does, as functions from settings to values."""
