"""The conflicts behind a refusal, and the fixes for them."""
