"""Grids, and the functions that live on them."""
