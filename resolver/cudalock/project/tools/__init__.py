"""The settings of uv, Poetry and PDM."""
