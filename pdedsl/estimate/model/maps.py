"""Latent functions at the data's own resolution, whose amplitudes are too many for a column of the Jacobian each.

The optimiser moves them only within a `Span` of a few directions, which are renewed between optimisations.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pdedsl.estimate.model.bases import Basis
from pdedsl.estimate.model.blocks import combined
from pdedsl.language.family import Axis
from pdedsl.solve.space.grid import Grid, nodes
from pdedsl.solve.space.splines import Knots, apply_along

# Along each axis, by the number of axes.
MOST_AMPLITUDES = {1: 2048, 2: 256, 3: 48}


def cosine_basis(axis: Axis, count: int) -> Basis:
    return Basis(axis, zeros=() if axis.periodic else (1, 1)).with_count(count)


@dataclass(frozen=True, eq=False)
class Map:
    """The start of a `state` or the spline weights of a function: a level plus cosines, or its exponential."""

    bases: tuple[Basis, ...]
    # (signal,), and how large a departure from it could plausibly be.
    level: np.ndarray
    size: np.ndarray
    # (signal, *counts): where a fit begins.
    first: np.ndarray
    # (signal,): the variance that noise gives each of `first`, or infinity if they are a mere guess.
    noise: np.ndarray
    state: int = -1
    name: str = ""
    # Or 0, if it is no exponential.
    sign: float = 0.0
    # Whether it is an unknown of the text, which may have edges.
    is_coefficient: bool = False
    _matrices: dict[object, list[np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of_weights(
        cls, name: str, knots: Sequence[Knots], weights: np.ndarray, size: np.ndarray, noise: np.ndarray
    ) -> Map:
        """From (signal, weight)."""
        bases = tuple(cosine_basis(Axis("", (0.0, 1.0)), along.count) for along in knots)
        level, shape = weights.mean(axis=1), (len(weights), *(along.count for along in knots))
        blank = cls(bases, level, size, np.zeros(shape), noise / math.prod(shape[1:]) * 2 ** len(knots), name=name)
        projectors = [matrix.T / (matrix**2).sum(axis=0)[:, None] for matrix in blank.matrices()]
        return replace(blank, first=apply_along(projectors, (weights - level[:, None]).reshape(shape)))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(basis.count for basis in self.bases)

    @cached_property
    def wavenumbers(self) -> np.ndarray:
        return combined([basis.wavenumbers for basis in self.bases]).reshape(self.counts)

    def matrices(self, grid: Grid | None = None) -> list[np.ndarray]:
        """Along each axis, from the amplitudes to a start on this grid, or to the weights."""
        key = grid and (grid.counts, grid.gradings)
        if key not in self._matrices:
            places = grid.within_windows if grid else [nodes(basis.axis, basis.count) for basis in self.bases]
            self._matrices[key] = list(map(Basis.matrix, self.bases, places))
        return self._matrices[key]

    def change(self, amplitudes: np.ndarray, grid: Grid | None = None) -> np.ndarray:
        """(row, *places) from (row, amplitude), before any exponential."""
        return apply_along(self.matrices(grid), amplitudes.reshape(-1, *self.counts))

    def transposed(self, weights: np.ndarray, grid: Grid | None = None) -> np.ndarray:
        """The adjoint of `change`."""
        matrices = [matrix.T for matrix in self.matrices(grid)]
        shaped = weights.reshape(-1, *(matrix.shape[1] for matrix in matrices))
        return apply_along(matrices, shaped).reshape(len(shaped), -1)

    def weights(self, amplitudes: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(row, weight) of a function."""
        values = self.level[which, None] + self.change(amplitudes).reshape(len(which), -1)
        return self.sign * np.exp(values.clip(max=700)) if self.sign else values


@dataclass
class Span:
    """All maps' amplitudes side by side: `centre` (signal, amplitude) plus the unknowns in `part` times `directions`
    (signal, direction, amplitude).
    """

    maps: list[Map]
    part: slice
    centre: np.ndarray
    directions: np.ndarray
    # The functions that keep their own weights.
    ignored: frozenset[str] = frozenset()

    @classmethod
    def of(cls, maps: list[Map], part: slice) -> Span:
        centre = np.hstack([entry.first.reshape(len(entry.first), -1) for entry in maps])
        return cls(maps, part, centre, np.zeros((len(centre), part.stop - part.start, centre.shape[1])))

    @cached_property
    def places(self) -> list[slice]:
        stops = np.cumsum([0, *(math.prod(entry.counts) for entry in self.maps)]).tolist()
        return list(map(slice, stops, stops[1:]))

    def amplitudes(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        found = self.centre[which]
        for signal in np.unique(which):
            found[which == signal] += unknowns[which == signal, self.part] @ self.directions[signal]
        return found

    def split(self, amplitudes: np.ndarray) -> Iterator[tuple[Map, np.ndarray]]:
        return ((entry, amplitudes[..., place]) for entry, place in zip(self.maps, self.places, strict=True))

    def sizes(self, directions: np.ndarray, signal: int) -> np.ndarray:
        """How far along each direction the maps change by their own size."""
        squares = np.sum([((own / e.size[signal]) ** 2).sum(axis=1) for e, own in self.split(directions)], axis=0)
        return 1 / np.sqrt(np.where(squares > 0, squares, 1))

    def function_weights(self, unknowns: np.ndarray, which: np.ndarray) -> dict[str, np.ndarray]:
        if not any(entry.name for entry in self.maps):
            return {}
        pairs = self.split(self.amplitudes(unknowns, which))
        return {e.name: e.weights(own, which) for e, own in pairs if e.name and e.name not in self.ignored}


@dataclass(frozen=True)
class Effects:
    """How one signal's amplitudes change its start (real state, *grid) and its functions' weights, at one point."""

    span: Span
    weights: dict[str, np.ndarray]
    states: int = 0
    grid: Grid | None = None

    def of(self, amplitudes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        start, functions = np.zeros((self.states, *(self.grid.counts if self.grid else ()))), {}
        for entry, own in self.span.split(amplitudes):
            if entry.name:
                functions[entry.name] = entry.change(own).ravel() * self._slope(entry)
            else:
                start[entry.state] = entry.change(own, self.grid)[0]
        return start, functions

    def transposed(self, start: np.ndarray, functions: dict[str, np.ndarray]) -> np.ndarray:
        parts = [
            e.transposed(functions[e.name].ravel() * self._slope(e))
            if e.name
            else e.transposed(start[e.state], self.grid)
            for e in self.span.maps
        ]
        return np.hstack(parts)[0]

    def _slope(self, entry: Map) -> np.ndarray | float:
        return self.weights[entry.name].ravel() if entry.sign else 1.0
