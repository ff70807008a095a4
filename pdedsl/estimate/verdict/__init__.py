"""Reads an optimum and changes nothing: intervals, identifiability and status."""
