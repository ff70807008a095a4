"""Synthetic signals: draws of a family's unknowns, solved and given noise."""
