"""Functions as tensor products of piecewise cubics: B-splines on even knots, or cubics between given samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdedsl.codegen.cubic import bernstein_weights, cubic_weights
from pdedsl.codegen.jit import entry_point, inlined

# From this many places on, a compiled loop repays loading it.
_MANY = 500


@dataclass(frozen=True)
class Knots:
    """`count` B-splines span [low, high]. Outside it a function goes on straight."""

    low: float
    high: float
    count: int

    @property
    def per_unit(self) -> float:
        return (self.count - 3) / (self.high - self.low)

    @property
    def centres(self) -> np.ndarray:
        return self.low + (np.arange(self.count) - 1) / self.per_unit

    @property
    def places(self) -> np.ndarray:
        """Where one cubic ends and the next begins."""
        return np.linspace(self.low, self.high, self.count - 2)

    def locate(self, at: np.ndarray, order: int = 0) -> tuple[np.ndarray, list[np.ndarray]]:
        """The first of the four splines that are not zero at each place, and their values."""
        position = (np.asarray(at, float) - self.low) * self.per_unit
        inside = np.clip(np.nan_to_num(position), 0, self.count - 3)
        first = np.minimum(inside.astype(int), self.count - 4)
        return first, [w * self.per_unit**order for w in cubic_weights(inside - first, position - inside, order)]

    def matrix(self, at: np.ndarray) -> np.ndarray:
        """Every spline at every place: (place, spline)."""
        first, weights = self.locate(at)
        matrix = np.zeros((len(first), self.count))
        for k, weight in enumerate(weights):
            matrix[np.arange(len(first)), first + k] = weight
        return matrix


@dataclass(frozen=True, eq=False)
class Samples(Knots):
    """Knots at an input's own samples, with three weights for each interval. Outside them a value holds."""

    at: np.ndarray

    @classmethod
    def of(cls, at: np.ndarray) -> Samples:
        return cls(float(at[0]), float(at[-1]), 3 * len(at) - 2, np.asarray(at, float))

    @property
    def places(self) -> np.ndarray:
        return self.at

    def locate(self, at: np.ndarray, order: int = 0) -> tuple[np.ndarray, list[np.ndarray]]:
        interval = np.clip(np.searchsorted(self.at, at, "right") - 1, 0, len(self.at) - 2)
        gap = self.at[interval + 1] - self.at[interval]
        return 3 * interval, list(bernstein_weights(np.clip((at - self.at[interval]) / gap, 0, 1), gap, order))


@dataclass(frozen=True)
class Spline:
    """One function for each signal: `weights` is (signal, weight), and arguments broadcast against (signal, ...)."""

    knots: tuple[Knots, ...]
    weights: np.ndarray
    # The fewest axes of a result, so that q(t) at one time still has its signals along the first.
    rank: int = 1

    def __call__(self, *arguments: np.ndarray, orders: tuple[int, ...] = ()) -> np.ndarray:
        orders = orders or (0,) * len(arguments)
        is_even = not isinstance(self.knots[0], Samples)
        if (
            is_even
            and len(arguments) == 1
            and np.size(arguments[0]) > _MANY
            and len(self.weights) in (1, len(arguments[0]))
        ):
            return self._on_many(arguments[0], orders[0])
        located = [knots.locate(at, order) for knots, at, order in zip(self.knots, arguments, orders, strict=True)]
        rank = max(self.rank, *map(np.ndim, arguments))
        index = np.arange(len(self.weights)).reshape(-1, *[1] * (rank - 1))
        for knots, (first, _) in zip(self.knots, located, strict=True):
            index = index * knots.count + first
        shape, flat = [knots.count for knots in self.knots], self.weights.ravel()
        total = np.zeros(index.shape)
        for corner in itertools.product(range(4), repeat=len(shape)):
            factor = math.prod(weights[k] for (_, weights), k in zip(located, corner, strict=True))
            total += factor * flat[index + np.ravel_multi_index(corner, shape)]
        return total

    def _on_many(self, at: np.ndarray, order: int) -> np.ndarray:
        (knots,), rows = self.knots, np.require(at, float, ["C", "W"]).reshape(len(self.weights), -1)
        values, weights = np.empty(rows.shape), np.require(self.weights, float, ["C", "W"])
        _evaluate("", weights, rows, float(knots.low), float(knots.per_unit), order, values)
        return values.reshape(at.shape)


_cubic_weights = inlined(cubic_weights)


@entry_point
def _evaluate(weights: np.ndarray, at: np.ndarray, low: float, per_unit: float, order: int, values: np.ndarray) -> None:
    top, scale = weights.shape[1] - 3.0, per_unit**order
    for row in range(len(at)):
        for k in range(at.shape[1]):
            position = (at[row, k] - low) * per_unit
            inside = min(position, top) if position > 0.0 else 0.0
            first = int(min(inside, top - 1.0))
            a, b, c, d = _cubic_weights(inside - first, position - inside, order)
            near = weights[row, first:]
            values[row, k] = scale * (a * near[0] + b * near[1] + c * near[2] + d * near[3])


def apply_along(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Applies one (new, old) matrix to each of the last axes of `values`."""
    for back, matrix in enumerate(reversed(matrices)):
        split = values.ndim - back - 1
        before, after = values.shape[:split], values.shape[split + 1 :]
        if after:
            values = matrix @ values.reshape(-1, matrix.shape[1], math.prod(after))
        else:
            values = values.reshape(-1, matrix.shape[1]) @ matrix.T
        values = values.reshape(*before, len(matrix), *after)
    return values
