"""Turning a solution into pins and warnings, and a proof into the causes of a refusal."""
