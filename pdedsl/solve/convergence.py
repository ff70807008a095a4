"""The error of a solve, from how it differs from those on coarser grids."""

from __future__ import annotations

import numpy as np

from pdedsl.data.stream import as_index
from pdedsl.lowering.system import System
from pdedsl.solve.space.grid import Sampling

# A smeared jump converges at this order in the mean square, and nothing that converges is much slower.
_LEAST_ORDER = 0.5


def relative_difference(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each signal, the largest over its states of the RMS difference over the spread of the values."""
    spread = np.maximum(values.std(axis=2), 1e-6 * abs(values[:, :, :1]).max(axis=2))
    largest = spread.max(axis=1, keepdims=True)
    spread = np.maximum(spread, 1e-6 * largest) + 1e-300
    difference = values - other
    sizes = np.sqrt(np.einsum("ijk,ijk->ij", difference, difference) / values.shape[2])
    # A state that is zero but for the grid's error, as the flow of a lake at rest is, has no spread of its own.
    if (is_noise := (spread < 1e-2 * largest) & (sizes > spread / 2)).any():
        spread = np.where(is_noise & (spread < 0.7 * other.std(axis=2)), largest, spread)
    return (sizes / spread).max(axis=1)


def difference_of(system: System, sampling: Sampling, values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The `relative_difference` of two solves, in the fields and in each measured definition, whatever its units."""

    def is_watched(name: str) -> bool:
        return not system.watched or name.partition(".")[0] in system.watched

    fields = as_index(np.array([k for k in system.field_parts if is_watched(system.parts[k])], int))
    found = [relative_difference(values[:, fields], other[:, fields])] if np.size(values[:1, fields]) else []
    # Where a boundary is stepped, the flux through it begins as infinite.
    later = slice(sampling.stops[1] if len(sampling.times) > 1 else 0, None)
    for entry in (entry for entry in system.outputs if not entry.is_reading and is_watched(entry.name)):
        own, others = (array[:, system.recorded.index(entry.name), later] for array in (values, other))
        spread, size = own.std(axis=1), abs(own).mean(axis=1)
        # What is conserved is judged by its size.
        found.append(
            np.sqrt(((own - others) ** 2).mean(axis=1)) / (np.where(spread < 1e-6 * size, size, spread) + 1e-300)
        )
    return np.max(found, axis=0)


class Convergence:
    """Richardson's estimate for each signal, with the scheme's order only as far as the differences show it."""

    def __init__(self, signals: int) -> None:
        self.error, self.order = np.full((2, signals), np.nan)
        # Of the last comparison: the difference, the order that it showed, and the error that it gave by itself.
        self._difference, self._shown, self._own_error = np.full((3, signals), np.nan)
        self._ratio = np.nan

    def add(
        self, which: np.ndarray, difference: np.ndarray, ratio: float, accuracy: int, has_fronts: bool = False
    ) -> np.ndarray:
        """Takes the differences from a grid `ratio` times coarser, and gives that grid's errors.

        `accuracy` is the scheme's order, or 0 if it is spectral.
        """
        # A spectral solve is as good as its steps, whose error falls with their tolerance.
        highest = accuracy - 0.25 if accuracy else 2.0
        shown, before = self._order_shown(which, difference, ratio, highest), self._shown[which]
        # One fast fall after a slow one may be luck.
        order = np.fmin(shown, (shown + before) / 2 + 0.25)
        order[np.isnan(shown)] = max(highest / 2, _LEAST_ORDER) if accuracy else highest
        error = own_error = difference / np.minimum(ratio**order - 1, np.inf if accuracy else 1)
        if accuracy:
            # Two grids can agree by chance, but no error falls much faster than the scheme's order allows.
            least = np.fmin(self._difference, self._own_error)[which] / ratio ** (accuracy + 1.0)
            # They do so as a rule at a sample inside a shock, which both smear alike. So a slow fall is taken to go on.
            slowest = np.fmin(shown, before)
            least = np.where(has_fronts & (slowest < 1.25), self.error[which] / ratio**slowest, least)
            error = np.maximum(error, np.nan_to_num(least))
        self.error[which], self.order[which], self._own_error[which] = error, order, own_error
        self._difference[which], self._shown[which], self._ratio = difference, shown, ratio
        return error + difference

    @np.errstate(all="ignore")
    def _order_shown(self, which: np.ndarray, difference: np.ndarray, ratio: float, highest: float) -> np.ndarray:
        """The highest under which this difference would follow from the last one; NaN without both."""
        orders, fall = np.linspace(_LEAST_ORDER, highest, 13), difference / self._difference[which]
        expected = (1 - ratio**-orders) / (self._ratio**orders - 1)
        return np.where(np.isfinite(fall), orders[((fall[:, None] <= expected).sum(axis=1) - 1).clip(0)], np.nan)
