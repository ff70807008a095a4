"""The data on a full lattice, with gaps filled, for first guesses. The fit itself reads only real samples."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.solve.space.splines import apply_along

_MOST_DIFFERENCED, _FEWEST_DIFFERENCES = 1024, 12


@dataclass(frozen=True)
class Lattice:
    times: np.ndarray
    coordinates: tuple[np.ndarray, ...]
    # (signal, observed state, frame, *coordinates)
    values: np.ndarray
    is_original: bool

    def noise(self) -> np.ndarray:
        """(part, signal, state): the noise's standard deviation, from differences of high order along every axis.

        The parts are the high values, the low ones, and all. One with too few samples has NaN.
        """
        levels, variance = self.values[:, :, : max(8, 8000 // self.values[0, 0, 0].size)], 1.0
        matrices, centres = [], []
        for axis in range(2, levels.ndim):
            order, count = min(4, levels.shape[axis] // 2), min(levels.shape[axis], _MOST_DIFFERENCED)
            if count < levels.shape[axis]:
                levels = levels.take(np.arange(count) + (levels.shape[axis] - count) // 2, axis)
            # Every other difference is plenty, and a small matrix takes them in one pass.
            matrices.append(np.diff(np.eye(count), order, axis=0)[:: 1 + (count > 16)])
            centres.append(slice(order // 2, count - (order + 1) // 2, 1 + (count > 16)))
            variance *= math.comb(2 * order, order)
        sizes = abs(apply_along(matrices, levels)).reshape(*levels.shape[:2], -1)
        levels = levels[:, :, *centres].reshape(sizes.shape)
        is_high, medians = levels > levels.mean(axis=2, keepdims=True), []
        for chosen in (is_high, ~is_high, is_high | ~is_high):
            count = chosen.sum(axis=2, keepdims=True)
            middle = np.take_along_axis(np.sort(np.where(chosen, sizes, np.inf), axis=2), count // 2, axis=2)
            medians.append(np.where(count >= min(_FEWEST_DIFFERENCES, sizes.shape[2]), middle, np.nan)[..., 0])
        return np.array(medians) / (0.6745 * math.sqrt(variance))

    def without_spikes(self, threshold: np.ndarray) -> Lattice:
        """Values that stand out along every axis give way to the median of their neighbours."""
        limit = threshold.reshape(*threshold.shape, *[1] * (self.values.ndim - 2))
        axes = [axis for axis in range(2, self.values.ndim) if self.values.shape[axis] >= 5]
        suspects = (
            np.flatnonzero((abs(np.diff(self.values, axis=axes[0])) > limit).reshape(len(limit), -1).any(axis=1))
            if axes
            else ()
        )
        if not len(suspects):
            return self
        values, gaps = self.values[suspects], []
        for axis in axes:
            count = values.shape[axis]
            centre = np.arange(count).clip(2, count - 3)
            gaps.append(values - np.median([values.take(centre + k, axis) for k in range(-2, 3)], axis=0))
        stands_out = (abs(np.array(gaps)) > limit[suspects]).all(axis=0)
        cleaned = self.values.copy()
        # The neighbours are those along the axis on which the data change least.
        cleaned[suspects] -= min(gaps, key=lambda gap: abs(gap[~stands_out]).sum()) * stands_out
        return replace(self, values=cleaned)


def fill_lattice(data: Observations, times: np.ndarray, frame: np.ndarray, values: np.ndarray) -> Lattice:
    """`values` is (signal, state, sample) with NaN for gaps, taken at times[frame]."""
    signals, states, samples = values.shape
    frames, points = len(times), len(data.points)
    if data.every_point_in_every_frame and not np.isnan(values).any():
        dense, is_original = values.reshape(signals, states, frames, points), True
    elif frames * points <= 10 * samples:
        dense, is_original = _fill_in_time(times, data.points, frame * points + data.point, values), False
    else:
        return _from_scatter(np.column_stack([times[frame], data.points[data.point]]), values)
    if data.grid is not None:
        return Lattice(times, data.grid, dense.reshape(signals, states, frames, *map(len, data.grid)), is_original)
    coordinates, regular = _regrid(data.points, dense.reshape(-1, points))
    return Lattice(times, coordinates, regular.reshape(signals, states, frames, *regular.shape[1:]), False)


def _fill_in_time(times: np.ndarray, points: np.ndarray, cell: np.ndarray, values: np.ndarray) -> np.ndarray:
    dense = np.zeros((*values.shape[:2], len(times), len(points)))
    for target, source in zip(dense.reshape(-1, *dense.shape[2:]), values.reshape(-1, values.shape[2]), strict=True):
        present = ~np.isnan(source)
        counts = np.bincount(cell[present], minlength=target.size).reshape(target.shape)
        target[:] = np.bincount(cell[present], source[present], target.size).reshape(target.shape) / counts.clip(1)
        seen = counts.any(axis=0)
        for point in np.flatnonzero(seen & ~counts.all(axis=0)):
            known = counts[:, point] > 0
            target[:, point] = np.interp(times, times[known], target[known, point])
        if seen.any() and not seen.all():
            target[:, ~seen] = _interpolate(points[seen], target[:, seen], points[~seen])
    return dense


def _from_scatter(places: np.ndarray, values: np.ndarray) -> Lattice:
    count = max(4, round(len(places) ** (1 / places.shape[1])))
    lines = [np.unique(np.linspace(column.min(), column.max(), count)) for column in places.T]
    rows = [
        _interpolate(places[~np.isnan(row)], row[None, ~np.isnan(row)], mesh_points(lines))
        for row in values.reshape(-1, len(places))
    ]
    return Lattice(lines[0], tuple(lines[1:]), np.reshape(rows, (*values.shape[:2], *map(len, lines))), False)


def _regrid(points: np.ndarray, rows: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    count = max(2, round(len(points) ** (1 / points.shape[1])))
    lines = tuple(np.unique(np.linspace(column.min(), column.max(), count)) for column in points.T)
    return lines, _interpolate(points, rows, mesh_points(lines)).reshape(len(rows), *map(len, lines))


def _interpolate(have: np.ndarray, rows: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Linear between the points and nearest outside them. `rows` is (row, point)."""
    from scipy.interpolate import griddata
    from scipy.spatial import KDTree, QhullError

    if not len(have):
        return np.zeros((len(rows), len(want)))
    low, span = have.min(axis=0), np.ptp(have, axis=0) + 1e-300
    have, want = (have - low) / span, np.clip((want - low) / span, -1, 2)
    nearest = rows[:, KDTree(have).query(want)[1]]
    try:
        linear = griddata(have, rows.T, want).reshape(len(want), -1).T if len(have) > have.shape[1] else nearest
    except QhullError:  # The points lie on a line.
        return nearest
    return np.where(np.isnan(linear), nearest, linear)
