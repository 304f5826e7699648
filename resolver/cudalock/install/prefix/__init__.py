"""Reading what an environment holds, and activating it."""
