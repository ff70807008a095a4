"""Where a solve runs: threads, strips of one large grid, or a GPU."""
