"""Reads a steady solution where the data were observed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdedsl.data.observations import mesh_points
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs


class Probe:
    """Interpolates to `points` (point, axis): by cubics, or by straight lines where it may have a kink or a front."""

    def __init__(self, equations: Equations, points: np.ndarray) -> None:
        self.equations = equations
        self.index, self.weight = equations.grid.interpolation(
            points, equations.scheme.ghosts, 2 if equations.rough or equations.is_advected else 4
        )

    def __call__(self, u: np.ndarray, inputs: Inputs) -> np.ndarray:
        """(signal, recorded array, point)."""
        padded = self.equations.recorded(u, inputs).reshape(len(u), len(self.equations.scheme.inputs), -1)
        values = np.zeros((*padded.shape[:2], len(self.index)))
        for index, weight in zip(self.index.T, self.weight.T, strict=True):
            values += padded[..., index] * weight
        return values


def on_lattice(equations: Equations, inputs: Inputs, u: np.ndarray, coordinates: Sequence[np.ndarray]) -> np.ndarray:
    """(signal, recorded array, *coordinates)."""
    is_same = all(np.array_equal(own, new) for own, new in zip(equations.grid.coordinates, coordinates, strict=True))
    if is_same and not equations.scheme.outputs:
        return u
    return Probe(equations, mesh_points(coordinates))(u, inputs).reshape(len(u), -1, *map(len, coordinates))
