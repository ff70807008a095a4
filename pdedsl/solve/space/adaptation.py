"""Chooses how each axis is graded: first from the formulas, and then from rough solves until they ask for no more."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pdedsl.language.family import Axis
from pdedsl.solve.space.grading import NO_LENGTHS, Grading, Gradings, Lengths
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.spots import Spots, widest_span

# By number of axes: the fewest nodes of a rough solve, and the most.
_PILOT_COUNT = {1: (48, 512), 2: (16, 64), 3: (12, 24)}
_MOST_ROUNDS = 14
# What changes by less than this share of its range is out of sight of a plot, and by the second, of any tolerance.
_VISIBLE, _REACHED = 1e-3, 1e-7
# An axis without end stops this many times farther out than anything reaches, which leaves room for a fit to move.
_MARGIN = 30

# From a grid and places along each axis: a few states there as (snapshot, state, *places), or None if the solve failed.
Look = Callable[[Grid, list[np.ndarray]], np.ndarray | None]


@dataclass(frozen=True)
class Adapted:
    gradings: Gradings
    # For each axis: the fewest nodes that see every spot, and the stretch over which the solution visibly varies.
    fewest: tuple[int, ...]
    active: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Adaptation:
    """`points` are where the solution will be read. An axis stays even unless grading saves `least_gain` times the
    nodes. `follows_curvature` is false for fronts that no grid would resolve. Only where something
    `diffuses` is a kink at a wall taken for a thinner layer: among waves, it is one too short for the grid to carry.
    """

    axes: tuple[Axis, ...]
    spots: Spots
    points: np.ndarray
    least_gain: float
    follows_curvature: bool = True
    diffuses: bool = True

    def from_formulas(self) -> Adapted:
        gradings = [self._grading(k, self._sensors(k)) for k in range(len(self.axes))]
        return self._decided(gradings, [axis.ends for axis in self.axes])

    def from_solves(self, look: Look, at_least: tuple[int, ...] = ()) -> Adapted:
        """A rough solve has `at_least` so many nodes as its start needs."""
        adapted = self.from_formulas()
        for _ in range(_MOST_ROUNDS):
            grid = Grid(self.axes, self._pilot_counts(adapted, at_least), adapted.gradings)
            lines = [_with_ends(grid, k) for k in range(len(self.axes))]
            if (values := look(grid, lines)) is None:
                break
            ranges = np.ptp(values.swapaxes(0, 1).reshape(values.shape[1], -1), axis=1)
            ranges = np.maximum(ranges, 1e-9 * abs(values).max()) + 1e-300
            values = values / ranges.reshape(-1, *[1] * len(lines))
            along = [np.moveaxis(values, 2 + k, -1).reshape(-1, len(line)) for k, line in enumerate(lines)]
            wanted = [self._grading(k, self._asked(k, line, along[k])) for k, line in enumerate(lines)]
            adapted = self._decided(wanted, [self._span(k, line, along[k], _VISIBLE) for k, line in enumerate(lines)])
            is_fine_enough = (np.array(self._pilot_counts(adapted, at_least)) < 1.25 * np.array(grid.counts)).all()
            if is_fine_enough and all(_serves(grid, k, grading) for k, grading in enumerate(adapted.gradings)):
                reached = [self._span(k, line, along[k], _REACHED) for k, line in enumerate(lines)]
                return self._decided([self._cut(k, g, reached[k]) for k, g in enumerate(wanted)], adapted.active)
        return adapted

    def _pilot_counts(self, adapted: Adapted, at_least: tuple[int, ...]) -> tuple[int, ...]:
        """A graded axis gets more nodes than the last solve could ask for, as that smeared what it did not resolve."""
        wanted = [n * (2 if grading else 1) for n, grading in zip(adapted.fewest, adapted.gradings, strict=True)]
        counts = np.max([wanted, at_least or wanted], axis=0).clip(*_PILOT_COUNT[len(self.axes)]).tolist()
        return tuple(min(axis.count or n, n) for axis, n in zip(self.axes, counts, strict=True))

    def _grading(self, k: int, profile: Lengths) -> Grading | None:
        axis, spots = self.axes[k], np.reshape(self.spots[k], (-1, 2)).T
        if axis.count or not (spots.size or profile.size):
            return None
        # Cells must stay apart in floating point.
        spots, profile = (np.array([at, np.maximum(lengths, 1e-10 * abs(at))]) for at, lengths in (spots, profile))
        return Grading.resolving(widest_span(axis), spots, profile, axis.periodic)

    def _sensors(self, k: int) -> Lengths:
        """People measure where things happen, which is all that is known before a solve."""
        axis, low, high = self.axes[k], self.points[:, k].min(), self.points[:, k].max()
        nearest = min(axis.ends, key=lambda end: abs(end - (low + high) / 2))
        low, high = axis.ends if axis.is_unbounded else (min(low, nearest), max(high, nearest))
        if low == high or (not axis.is_unbounded and high - low > (axis.ends[1] - axis.ends[0]) / 8):
            return NO_LENGTHS
        return np.array([[low, high], [(high - low) / 3] * 2])

    def _asked(self, k: int, line: np.ndarray, rows: np.ndarray) -> Lengths:
        """Over the length 1/sqrt(curvature), a state bends by as much as its whole range."""
        axis, gaps = self.axes[k], np.diff(line)
        if axis.count:
            return NO_LENGTHS
        if not self.follows_curvature:
            low, high = self._span(k, line, rows, _VISIBLE)
            return np.array([[low, high], [(high - low) / 16] * 2]) if axis.is_unbounded else NO_LENGTHS
        curvature = abs(np.diff(np.diff(rows) / gaps)).max(axis=0) * 2 / (gaps[1:] + gaps[:-1])
        lengths = 1 / np.sqrt(curvature + 1e-300)
        # A layer inside the outermost cell may be much thinner still.
        hides = [lengths[end] < min(3 * gaps[end], lengths[end + 3 * way] / 3) for end, way in ((0, 1), (-1, -1))]
        # A moving front is caught only here and there, so each place takes the least of its neighbours.
        lengths = np.minimum(lengths, np.minimum(np.append(lengths[1:], np.inf), np.append(np.inf, lengths[:-1])))
        logs = np.log(np.pad(lengths, 2, "edge"))
        lengths = np.exp(np.convolve(logs, [0.25, 0.5, 0.25], "valid"))
        if self.diffuses:
            lengths[[0, -1]] /= np.where(hides, 8, 1)
        return np.array([line, lengths])[:, self._near(k, line)]

    def _near(self, k: int, line: np.ndarray) -> np.ndarray:
        """What happens at a cut that stands for infinity is of no account."""
        axis, (low, high) = self.axes[k], widest_span(self.axes[k])
        middle = sum(axis.ends) / 2
        is_near = np.isfinite(axis.end(0)) | (line > middle + (low - middle) / 100)
        return is_near & (np.isfinite(axis.end(1)) | (line < middle + (high - middle) / 100))

    def _span(self, k: int, line: np.ndarray, rows: np.ndarray, share: float) -> tuple[float, float]:
        """The axis, up to where the states come within this share of their range of what they are at infinity."""
        axis, near = self.axes[k], self._near(k, line)
        line, rows, span = line[near], rows[:, near], list(axis.ends)
        for side in (side for side in (0, 1) if math.isinf(axis.end(side))):
            differs = np.flatnonzero(abs(rows - rows[:, -side, None]).max(axis=0) > share)
            if len(differs):
                span[side] = float(line[differs[-side] + 2 * side - 1])
        return (span[0], span[1]) if span[0] < span[1] else axis.ends

    def _cut(self, k: int, grading: Grading | None, reached: tuple[float, float]) -> Grading | None:
        if grading is None or not self.axes[k].is_unbounded:
            return grading
        low, high = reached
        if self.axes[k].window:
            low, high = min(low, self.axes[k].ends[0]), max(high, self.axes[k].ends[1])
        first, last = np.clip([low - _MARGIN * (high - low), high + _MARGIN * (high - low)], *widest_span(self.axes[k]))
        return Grading.resolving((first, last), NO_LENGTHS, np.array([grading.places, grading.lengths]), False)

    def _decided(self, wanted: Sequence[Grading | None], active: Sequence[tuple[float, float]]) -> Adapted:
        gradings, fewest = list[Grading | None](), []
        for axis, grading, spots in zip(self.axes, wanted, self.spots, strict=True):
            if grading and (axis.is_unbounded or grading.gain > self.least_gain):
                gradings.append(grading)
                fewest.append(math.ceil(3 * grading.total))
            else:
                gradings.append(None)
                fewest.append(math.ceil((axis.ends[1] - axis.ends[0]) / min((s.length for s in spots), default=np.inf)))
        return Adapted(tuple(gradings), tuple(fewest), tuple(active))


def _with_ends(grid: Grid, k: int) -> np.ndarray:
    axis, line = grid.axes[k], grid.coordinates[k]
    if axis.periodic or not axis.centred:
        return line
    return np.concatenate([grid.place(k, np.array(axis.ends[:1])), line, grid.place(k, np.array(axis.ends[1:]))])


def _serves(grid: Grid, k: int, wanted: Grading | None) -> bool:
    """Whether the grid's cells were nowhere twice as large as the grading would make them."""
    if wanted is None:
        return True
    return bool((grid.widths[k] < 2 * wanted.length_at(grid.coordinates[k]) * wanted.total / grid.counts[k]).all())
