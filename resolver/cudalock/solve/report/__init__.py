"""Proofs and unmet needs, as the refusals, reasons and warnings that users read."""
