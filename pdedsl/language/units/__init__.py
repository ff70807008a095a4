"""Units: reading them, inferring those that are not stated, and converting between them."""
