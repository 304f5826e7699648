"""The files in which users list their requirements."""
