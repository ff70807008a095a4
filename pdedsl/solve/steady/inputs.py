"""The constants and functions that a steady equation reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.splines import Spline

# A constant or a function of space is (signal, *grid), of length 1 along the axes on which it does not depend.
# A function of a field is a spline.
Inputs = Mapping[str, np.ndarray | Spline]


def select(inputs: Inputs, which: np.ndarray | slice) -> Inputs:
    return {n: Spline(v.knots, v.weights[which]) if isinstance(v, Spline) else v[which] for n, v in inputs.items()}


def on_axes(values: np.ndarray, arguments: Sequence[str], axes: Sequence[str]) -> np.ndarray:
    """From (signal, *arguments) to the layout of `Inputs`."""
    order = [0, *(1 + arguments.index(axis) for axis in axes if axis in arguments)]
    absent = tuple(k for k, axis in enumerate(axes, 1) if axis not in arguments)
    return np.expand_dims(np.asarray(values, float).transpose(order), absent)


@dataclass(frozen=True)
class Nodal:
    """A function known at the nodes: linear between them, and continued past the ends."""

    values: np.ndarray
    grid: Grid
    # The axis of each argument.
    along: tuple[int, ...]
    # (axis, side) of the ends through which a stated flux passes. At the others the function is mirrored.
    crossed: frozenset[tuple[int, int]]

    def __call__(self, *arguments: np.ndarray, orders: tuple[int, ...] = ()) -> np.ndarray:
        values = self.values
        for axis, order in zip(self.along, orders, strict=False):
            for _ in range(order):
                values = self._slope(values, axis)
        for axis, at in zip(self.along, arguments, strict=True):
            position = self.grid.position(axis, np.ravel(at))
            below = np.floor(position + 1e-6).astype(int)
            share = (position - below).reshape(-1, *[1] * (values.ndim - 2 - axis))
            near = self._take(values, axis, below)
            values = near if share.max() < 1e-6 else near + share * (self._take(values, axis, below + 1) - near)
        return values

    def _slope(self, values: np.ndarray, axis: int) -> np.ndarray:
        spacing = self.grid.spacings[axis]
        if axis in self.grid.graded:
            return np.gradient(values, self.grid.coordinates[axis], axis=axis + 1, edge_order=2)
        if self.grid.axes[axis].periodic:
            return (np.roll(values, -1, axis + 1) - np.roll(values, 1, axis + 1)) / (2 * spacing)
        return np.gradient(values, spacing, axis=axis + 1, edge_order=2)

    def _take(self, values: np.ndarray, axis: int, index: np.ndarray) -> np.ndarray:
        count, centred = self.grid.counts[axis], int(self.grid.axes[axis].centred)
        if np.array_equal(index, np.arange(count)):
            return values
        if self.grid.axes[axis].periodic:
            return values.take(index % count, axis + 1)
        mirrored = np.where(index < 0, -index - centred, np.minimum(index, 2 * count - 2 + centred - index))
        taken = values.take(mirrored, axis + 1, mode="clip")
        for side, beyond in enumerate((-index, index - count + 1)):
            if (axis, side) in self.crossed:
                # A mirror would scale the flux by an error of first order. The limiter keeps a jump from going on.
                end, second, third = np.moveaxis(values, axis + 1, 0)[:: 1 - 2 * side][:3]
                slope = np.median([end - second, second - third, 0 * end], axis=0).clip(-abs(end) / 2, abs(end) / 2)
                for k in np.flatnonzero(beyond > 0):
                    np.moveaxis(taken, axis + 1, 0)[k] = end + beyond[k] * slope
        return taken
