"""The tangent and the adjoint of a steady solve, by its functions' values at the nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pdedsl.solve.steady.classical import factorise
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs
from pdedsl.solve.steady.sampling import Probe

_NUDGE = 1e-7
# How many nodes away a rate may read a function: by a face, and by a slope there.
_FUNCTION_REACH = 2


class Sensitivity:
    """At one signal's solution `u`. Values are (real state, point), and functions are flat over the grid."""

    def __init__(self, equations: Equations, inputs: Inputs, u: np.ndarray, names: Sequence[str], probe: Probe) -> None:
        self.factors, self.states = factorise(equations.linearise(u, inputs)[0], 0), u.shape[1]
        self.slopes = {
            name: _slopes(
                equations,
                lambda values, name=name: equations.signed_residual(u, {**inputs, name: values[0, None]}),
                np.asarray(inputs[name]),
                _FUNCTION_REACH,
            )
            for name in names
        }
        depth = max((closure.depth for closure in equations.scheme.closures), default=0)
        padding = _slopes(equations, lambda values: equations.padded(values[None], inputs), u[0], depth)
        rows = np.repeat(np.arange(len(probe.index)), probe.index.shape[1])
        shape = (len(probe.index), padding.shape[0] // self.states)
        reading = sparse.csr_array((probe.weight.ravel(), (rows, probe.index.ravel())), shape)
        self.reading = sparse.csr_array(sparse.block_diag([reading] * self.states) @ padding)

    def tangent(self, changes: Mapping[str, np.ndarray]) -> np.ndarray:
        rhs = sum(slopes @ changes[name].ravel() for name, slopes in self.slopes.items())
        return (self.reading @ self._solve(np.asarray(rhs), "N")).reshape(self.states, -1)

    def adjoint(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        solution = self._solve(self.reading.T @ weights.ravel(), "T")
        return {name: slopes.T @ solution for name, slopes in self.slopes.items()}

    def _solve(self, rhs: np.ndarray, way: str) -> np.ndarray:
        return self.factors.solve(rhs, way) if self.factors else np.full(rhs.shape, np.nan)


def _slopes(equations: Equations, function: Callable[..., np.ndarray], at: np.ndarray, reach: int) -> Any:
    """The sparse Jacobian of a function from (array, *grid) to (1, array, *grid or padded grid).

    Nodes that lie over twice the `reach` apart share no result, and so are differenced together.
    """
    level, counts, nudge = function(at)[0], at.shape[1:], _NUDGE * (abs(at) + abs(at).mean() + 1e-300)
    spans, places = [], []
    for axis, count, padded in zip(equations.grid.axes, counts, level.shape[1:], strict=True):
        wide_enough = (span for span in range(2 * reach + 1, count) if not (axis.periodic and count % span))
        spans.append(next(wide_enough, count))
        place = np.arange(padded) - (padded - count) // 2
        places.append(place if axis.periodic else place.clip(0, count - 1))
    entries = []
    for array, *colour in itertools.product(range(len(at)), *map(range, spans)):
        moved, chosen = at.copy(), tuple(map(slice, colour, counts, spans))
        moved[array][chosen] += nudge[array][chosen]
        change = function(moved)[0] - level
        found = np.nonzero(change)
        sources = [
            (place[node] - reach + (first - place[node] + reach) % span) % count
            for place, node, first, span, count in zip(places, found[1:], colour, spans, counts, strict=True)
        ]
        columns = np.ravel_multi_index((array, *sources), at.shape)
        entries.append((change[found] / nudge.ravel()[columns], np.ravel_multi_index(found, level.shape), columns))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (rows, columns)), (level.size, at.size))
