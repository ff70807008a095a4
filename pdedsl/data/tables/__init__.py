"""Spreadsheets and text tables."""
