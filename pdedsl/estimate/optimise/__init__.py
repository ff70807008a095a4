"""The posterior, and how it is maximised."""
