"""Grids, and interpolation from them to where data were observed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from pdedsl.language.family import Axis
from pdedsl.lowering.stencils import place_name
from pdedsl.solve.space.grading import Gradings


def spacing(axis: Axis, count: int) -> float:
    return (axis.ends[1] - axis.ends[0]) / (count if axis.centred or axis.periodic else count - 1)


def nodes(axis: Axis, count: int) -> np.ndarray:
    if not axis.centred and not axis.periodic:
        return np.linspace(*axis.ends, count)
    return axis.ends[0] + (np.arange(count) + 0.5 * axis.centred) * spacing(axis, count)


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]
    counts: tuple[int, ...]
    gradings: Gradings = ()

    @cached_property
    def graded(self) -> frozenset[int]:
        return frozenset(axis for axis, grading in enumerate(self.gradings) if grading)

    @cached_property
    def even(self) -> tuple[np.ndarray, ...]:
        """Where the nodes would lie without grading. Stencils count in these, and `spacings` are theirs."""
        return tuple(map(nodes, self.axes, self.counts))

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return tuple(self.place(axis, line) for axis, line in enumerate(self.even))

    @property
    def within_windows(self) -> tuple[np.ndarray, ...]:
        """The coordinates, held where an axis without end leaves the stretch on which functions are known."""
        lines = zip(self.axes, self.coordinates, strict=True)
        return tuple(line.clip(*axis.ends) if axis.is_unbounded else line for axis, line in lines)

    def place(self, axis: int, even: np.ndarray) -> np.ndarray:
        """The true coordinates of even ones. Past an end the spacing is mirrored, or goes round."""
        if axis not in self.graded or not (grading := self.gradings[axis]):
            return even
        (low, high), (first, last) = self.axes[axis].ends, grading.places[[0, -1]]
        share = (np.asarray(even) - low) / (high - low)
        if self.axes[axis].periodic:
            return grading.place(share % 1) + np.floor(share) * (last - first)
        inside = grading.place(1 - abs(1 - abs(share)))
        return np.where(share < 0, 2 * first - inside, np.where(share > 1, 2 * last - inside, inside))

    def position(self, axis: int, at: np.ndarray) -> np.ndarray:
        """How many nodes past the first these coordinates lie."""
        if axis in self.graded and (grading := self.gradings[axis]):
            (low, high), inside = self.axes[axis].ends, np.clip(at, *grading.places[[0, -1]])
            beyond = (at - inside) / grading.length_at(inside) / grading.total
            at = low + (grading.share(inside) + beyond) * (high - low)
        return (at - self.even[axis][0]) / self.spacings[axis]

    @cached_property
    def widths(self) -> tuple[np.ndarray, ...]:
        """Of the cell around each node."""
        halves = ((axis, line, self.spacings[axis] / 2) for axis, line in enumerate(self.even))
        return tuple(self.place(axis, line + half) - self.place(axis, line - half) for axis, line, half in halves)

    @property
    def volumes(self) -> np.ndarray:
        return reduce(np.multiply.outer, self.widths)

    @cached_property
    def lookups(self) -> dict[str, Any]:
        """What discretised NumPy formulas ask about the grid, by name."""
        lookups: dict[str, Any] = {a.name: line[None] for a, line in zip(self.axes, np.ix_(*self.even), strict=True)}
        return lookups | {place_name(axis): partial(self.place, axis) for axis in self.graded}

    @cached_property
    def spacings(self) -> tuple[float, ...]:
        return tuple(map(spacing, self.axes, self.counts))

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    @property
    def mesh(self) -> dict[str, np.ndarray]:
        """Each coordinate, shaped to broadcast against (signal, *grid)."""
        return {axis.name: line[None] for axis, line in zip(self.axes, np.ix_(*self.coordinates), strict=True)}

    def by_rows(self, sampling: Sampling, ghosts: tuple[int, ...], width: int) -> tuple[np.ndarray, ...] | None:
        """For rows of points that differ along the first axis alone: the `interpolation` within and between them."""
        points = sampling.points
        rows = 1 + np.count_nonzero(np.diff(points[:, 0]))
        if len(self.axes) == 1 or sampling.frame is not None or len(points) % rows or len(points) < width * rows:
            return None
        if self._are_nodes(points):
            return None
        shaped = points.reshape(rows, -1, len(self.axes))
        if (shaped[:, :, 1:] != shaped[:1, :, 1:]).any() or np.ptp(shaped[:, :, 0], axis=1).any():
            return None
        near, share = self._along(0, shaped[:, 0, 0], ghosts[0], min(width, self.counts[0]))
        return *self.interpolation(shaped[0], ghosts, width, first_axis=1), near + ghosts[0], share

    def interpolation(
        self, points: np.ndarray, ghosts: tuple[int, ...], width: int, first_axis: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """(index, weight), both (point, node), into the flat grid padded with `ghosts`."""
        index, weight = np.zeros((len(points), 1), np.int64), np.ones((len(points), 1))
        if not first_axis and self._are_nodes(points):
            padded = [count + 2 * pad for count, pad in zip(self.counts, ghosts, strict=True)]
            inside = np.ix_(*(np.arange(count) + pad for count, pad in zip(self.counts, ghosts, strict=True)))
            return np.ravel_multi_index(inside, padded).reshape(-1, 1), weight
        for axis, pad in enumerate(ghosts[first_axis:], first_axis):
            near, share = self._along(axis, points[:, axis], pad, min(width, self.counts[axis]))
            index = (index[:, :, None] * (self.counts[axis] + 2 * pad) + near[:, None, :] + pad).reshape(
                len(points), -1
            )
            weight = (weight[:, :, None] * share[:, None, :]).reshape(len(points), -1)
        return index, weight

    def _are_nodes(self, points: np.ndarray) -> bool:
        """Whether these are the grid's own nodes in order, which spares a large grid the search for them."""
        return len(points) == self.size and all(
            (points[:, axis].reshape(self.counts) == line).all() for axis, line in enumerate(np.ix_(*self.coordinates))
        )

    def _along(self, axis: int, at: np.ndarray, ghosts: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        count, periodic = self.counts[axis], self.axes[axis].periodic
        position = self.position(axis, at)
        nearest = np.rint(position).astype(np.int64)
        if np.abs(position - nearest).max() < 1e-6:
            return (nearest % count)[:, None], np.ones((len(at), 1))
        first = np.floor(position).astype(np.int64) - (width // 2 - 1)
        first = first if periodic else np.clip(first, 0, count - width)
        share = _lagrange(position - first, width)
        outside = np.flatnonzero((position < 0) | (position > count - 1))
        if not periodic and len(outside):
            # Between the last node and the boundary the ghosts carry the boundary condition.
            used = 2 if width <= 4 else width
            below = position[outside] < 0
            first[outside] = np.where(below, -min(ghosts, used // 2), count + min(ghosts, used // 2) - width)
            share[outside] = 0
            for rows, skip in ((outside[below], 0), (outside[~below], width - used)):
                share[rows, skip : skip + used] = _lagrange(position[rows] - first[rows] - skip, used)
        near = first[:, None] + np.arange(width)
        return (near % count if periodic else near), share


def _lagrange(position: np.ndarray, width: int) -> np.ndarray:
    """Weights of the nodes 0, 1, ..., width - 1."""
    share = np.ones((len(position), width))
    for node in range(width):
        for other in range(width):
            if other != node:
                share[:, node] *= (position - other) / (node - other)
    return share


@dataclass(frozen=True)
class Sampling:
    """Where a solve is read. It begins at times[0]. Without `frame` and `point`, at every point in every frame."""

    times: np.ndarray
    points: np.ndarray
    frame: np.ndarray | None = None
    point: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.times) * len(self.points) if self.frame is None else len(self.frame)

    @cached_property
    def stops(self) -> np.ndarray:
        """Frame k fills samples stops[k] to stops[k + 1]."""
        frames = np.arange(len(self.times) + 1)
        return frames * len(self.points) if self.frame is None else np.searchsorted(self.frame, frames)

    @cached_property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The points to interpolate to, and the first of them that each frame reads."""
        if self.point is None:
            return self.points, np.zeros(len(self.times), np.int64)
        return self.points[self.point], self.stops[:-1]
