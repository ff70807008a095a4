"""Samples as an array in which neighbours in time and in space lie side by side."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

# A lattice may have this many cells for each sample, and a sensor's own series takes this many samples.
_SPARSEST, _SHORTEST = 2.5, 4
# Sensors that fill this share of a grid keep its shape, as a camera with dead pixels does.
_FILLED = 0.9


@dataclass(frozen=True)
class Arrangement:
    """`shape` is (frames, *sensors), and `cells` holds each sample's flat place in it.

    Sensors that form no grid lie along one axis, near ones together. Scattered samples are one frame of such sensors.
    """

    shape: tuple[int, ...]
    cells: np.ndarray
    # Whether a row's samples were taken at one time, and not merely as the same one of each sensor's series.
    is_simultaneous: bool = True

    @classmethod
    def of(cls, times: np.ndarray, points: np.ndarray, frame: np.ndarray, point: np.ndarray) -> Arrangement:
        """From samples in order of frame, then point. Replicates count as sensors of their own."""
        frames, row = np.unique(frame, return_inverse=True)
        replicate = _rank_within(frame * len(points) + point)
        sensors, column = np.unique(point * (replicate.max() + 1) + replicate, return_inverse=True)
        places, is_simultaneous = points[sensors // (replicate.max() + 1)], True
        if len(frames) * len(sensors) > _SPARSEST * len(frame):
            row, is_simultaneous = _rank_within(column), False
            if len(frame) < _SHORTEST * len(sensors) or (row.max() + 1) * len(sensors) > _SPARSEST * len(frame):
                return cls((1, len(frame)), _along_a_curve(np.column_stack([times[frame], points[point]])), False)
        lines, indices = zip(*(np.unique(along, return_inverse=True) for along in places.T), strict=True)
        counts = tuple(map(len, lines))
        if replicate.any() or len(sensors) < _FILLED * math.prod(counts):
            counts, column = (len(sensors),), _along_a_curve(places)[column]
        else:
            column = np.take(np.ravel_multi_index(indices, counts), column)
        return cls((int(row.max()) + 1, *counts), row * math.prod(counts) + column, is_simultaneous)

    @property
    def frames(self) -> int:
        return self.shape[0]

    @property
    def sensors(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def axes(self) -> tuple[int, ...]:
        """Of an array that `place` gave."""
        return tuple(range(-len(self.shape), 0))

    def place(self, values: np.ndarray) -> np.ndarray:
        """From (..., sample) to (..., *shape), with 0 in the gaps."""
        size = self.frames * self.sensors
        if size == len(self.cells) and (self.cells[1:] > self.cells[:-1]).all():
            return values.reshape(*values.shape[:-1], *self.shape)
        placed = np.zeros((*values.shape[:-1], size), values.dtype)
        placed[..., self.cells] = values
        return placed.reshape(*values.shape[:-1], *self.shape)

    def pick(self, placed: np.ndarray) -> np.ndarray:
        return placed.reshape(*placed.shape[: -len(self.shape)], -1)[..., self.cells]


def _rank_within(groups: np.ndarray) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _along_a_curve(places: np.ndarray) -> np.ndarray:
    """Each place's number in an order that keeps near ones together: that of the leaves of a k-d tree."""
    if places.shape[1] == 1:
        return places[:, 0].argsort(kind="stable").argsort()
    from scipy.spatial import KDTree

    return KDTree((places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-300), leafsize=1).indices.argsort()
