"""Writes data sets and forecasts, whole or not at all."""
