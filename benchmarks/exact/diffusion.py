"""Classical solutions of linear diffusion, and the inversion of Laplace transforms."""

import numpy as np
from scipy.special import erfc, erfcx

# Mirror images of the unit interval: enough for Fourier numbers up to 2.
IMAGES = range(-10, 11)


def reach(spread):
    """2 sqrt(D t) from D t. It stays above 0, so that the formulas give the start at t = 0 and before."""
    return 2 * np.sqrt(np.maximum(spread, 1e-200))


def held(depth, spread):
    """A half-space whose surface is raised by 1."""
    return erfc(depth / reach(spread)) * (spread > 0)


def heated(depth, spread):
    """A half-space whose surface has the slope -1."""
    z = np.minimum(depth / reach(spread), 30)
    return reach(spread) * (np.exp(-(z**2)) / np.sqrt(np.pi) - z * erfc(z))


def held_with_drift(depth, spread, drift):
    """Ogata and Banks: `held` in a flow of v/D = `drift`. The far tail keeps its relative accuracy."""
    behind, ahead = ((depth + sign * drift * spread) / reach(spread) for sign in (-1, 1))
    return (erfc(behind) + np.exp(-(behind**2)) * erfcx(ahead)) / 2 * (spread > 0)


def invert(transform, t, nodes=32):
    """The inverse of `transform(s)`, on Talbot's contour with Weideman's constants. It is 0 at t = 0."""
    time, total = np.where(t > 0, t, np.max(t) or 1.0), 0
    for angle in (np.arange(nodes // 2) + 0.5) * 2 * np.pi / nodes:
        turn = 0.6407 * angle
        z = nodes * (0.5017 * angle / np.tan(turn) - 0.6122 + 0.2645j * angle)
        slope = 0.5017 * (1 / np.tan(turn) - turn / np.sin(turn) ** 2) + 0.2645j
        total = total + (np.exp(z) * slope * transform(z / time)).imag
    return 2 * total / time * (t > 0)
