"""Time stepping and steady solves."""
