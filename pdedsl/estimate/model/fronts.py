"""The doubt about samples beside a shock, whose side of it no grid can tell."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdedsl.solve.space.grid import Grid, Sampling

# A shock is smeared over about this many cells on either side.
_CELLS = 3


def front_variance(read: Callable[[Sampling], np.ndarray], grid: Grid, sampling: Sampling) -> np.ndarray:
    """The square of what moving the solution by a few cells does to a sample, beyond what a steady slope would."""
    along = zip(grid.coordinates, grid.widths, sampling.points.T, strict=True)
    widths = np.stack([np.interp(at, line, own) for line, own, at in along], axis=1)
    low, high = np.array([(-np.inf, np.inf) if a.periodic else (a.end(0), a.end(1)) for a in grid.axes]).T

    def change(by: np.ndarray) -> np.ndarray:
        ahead, behind = (replace(sampling, points=(sampling.points + way * by).clip(low, high)) for way in (1, -1))
        return read(ahead) - read(behind)

    shifts = [_CELLS * direction * widths for direction in np.eye(len(grid.axes))]
    return np.sum([np.nan_to_num(change(2 * shift) - 2 * change(shift)) ** 2 for shift in shifts], axis=0)
