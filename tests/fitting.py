"""What the tests of fits share."""

import numpy as np


def noisy(values, level, seed=0):
    return values + level * np.random.default_rng(seed).standard_normal(np.shape(values))


def holds(entry, truth):
    """The interval is of some use, and one and a half times as wide a one covers the truth."""
    low, high = entry.interval
    return abs(entry.value - truth) < 0.75 * (high - low) < 0.25 * abs(truth)
