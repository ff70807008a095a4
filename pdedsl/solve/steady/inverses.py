"""Solves one linear system for many right-hand sides: by waves, by multigrid or by a sparse factorisation."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import fft

from pdedsl.solve.space.grid import Grid
from pdedsl.solve.steady.classical import factorise, suits_multigrid
from pdedsl.solve.steady.multigrid import multigrid
from pdedsl.solve.steady.stencil import Stencil

# Up to this many nodes, factors that are used again and again are faster than a cycle.
_MOST_FACTORISED = 20_000


def inverse_of(stencil: Stencil, grid: Grid, tolerance: float) -> Callable[[np.ndarray], np.ndarray]:
    """For one signal's stencil. The function takes and gives (state, *grid), and NaN if the system is singular."""
    is_level = all(np.ptp(weight) <= 1e-9 * abs(weight).max() for weight in stencil.weights.values())
    if is_level and stencil.shape[1] == 1 and all(axis.periodic for axis in grid.axes):
        pulse = np.zeros(stencil.shape)
        pulse.flat[0] = 1
        symbol = fft.rfftn(stencil.apply(pulse)[0, 0])
        gains = np.divide(1, symbol, out=np.zeros_like(symbol), where=abs(symbol) > 1e-12 * abs(symbol).max())
        return lambda rhs: fft.irfftn(gains * fft.rfftn(rhs[0]), grid.counts)[None]
    factors = cache(lambda: factorise(stencil, 0))
    iterates = grid.size > _MOST_FACTORISED and suits_multigrid(grid, stencil)

    def inverse(rhs: np.ndarray) -> np.ndarray:
        nonlocal iterates
        if iterates:
            solution, error = multigrid(stencil, 0, rhs, tolerance)
            if iterates := error <= tolerance:
                return solution
        return factors().solve(rhs.ravel()).reshape(rhs.shape) if factors() else np.full(rhs.shape, np.nan)

    return inverse
