"""Turns the heads' outputs into the constants and functions that users read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from pdedsl.estimate.heads import Heads
from pdedsl.estimate.lazy import Lazy
from pdedsl.estimate.results import Constant, Function
from pdedsl.language.family import Unknown
from pdedsl.solve.space.splines import Knots, Spline

# Table entries along each argument, by the number of arguments.
_TABLE = {1: 33, 2: 13, 3: 7, 4: 5}


def describe(
    heads: Heads, values: np.ndarray, covariance: np.ndarray | None, reach: np.ndarray, ranges: Mapping[str, np.ndarray]
) -> Sequence[dict[str, Constant | Function]]:
    """For each signal. `ranges` holds each argument's visited range as (signal, 2)."""
    makers: dict[str, Callable[[int], Constant | Function]] = {}
    for unknown in heads.unknowns:
        part = heads.layout.slices[unknown.name]
        block = None if covariance is None else covariance[:, part, part]
        if unknown.arguments:
            spans = np.stack([ranges[argument] for argument in unknown.arguments], axis=1)
            make = _shared_function if unknown.shared else _functions
            makers[unknown.name] = make(unknown, heads.knots[unknown.name], values[:, part].copy(), block, reach, spans)
        else:
            width = np.nan if block is None else reach * np.sqrt(block[:, 0, 0].clip(0))
            makers[unknown.name] = _constants(unknown, values[:, part.start], width)
    return Lazy(len(values), lambda signal: {name: make(signal) for name, make in makers.items()})


def _constants(unknown: Unknown, values: np.ndarray, width: np.ndarray | float) -> Callable[[int], Constant]:
    table = np.column_stack([values, *np.clip([values - width, values + width], unknown.lower, unknown.upper)])

    def make(signal: int) -> Constant:
        value, low, high = table[signal].tolist()
        return Constant(value, (low, high))

    return make


def _shared_function(
    unknown: Unknown,
    knots: tuple[Knots, ...],
    weights: np.ndarray,
    covariance: np.ndarray | None,
    reach: np.ndarray,
    spans: np.ndarray,
) -> Callable[[int], Function]:
    """Once, over all that the signals visited."""
    row = [np.isfinite(weights[:, 0]).argmax()]
    whole = np.stack([np.fmin.reduce(spans[..., 0]), np.fmax.reduce(spans[..., 1])], axis=-1)
    own = None if covariance is None else covariance[row]
    function = _functions(unknown, knots, weights[row], own, reach[row], whole[None])(0)
    return lambda signal: function


def _functions(
    unknown: Unknown,
    knots: tuple[Knots, ...],
    weights: np.ndarray,
    covariance: np.ndarray | None,
    reach: np.ndarray,
    spans: np.ndarray,
) -> Callable[[int], Function]:
    spans, count = np.where(np.isnan(spans), [(k.low, k.high) for k in knots], spans), _TABLE[len(knots)]
    shape = (count,) * len(knots)

    def tables(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The places (signal, argument, entry), and the splines there (signal, entries of all, weight)."""
        at = np.linspace(spans[rows, :, 0], spans[rows, :, 1], count, axis=-1)
        factors = [along.matrix(at[:, k].ravel()).reshape(len(at), count, -1) for k, along in enumerate(knots)]
        return at, reduce(_kronecker, factors)

    widths = np.broadcast_to(np.nan, (len(weights), count ** len(knots)))
    if covariance is not None:
        widths, step = widths.copy(), 1 + 200_000 // (widths.shape[1] * weights.shape[1])
        for rows in (slice(first, first + step) for first in range(0, len(weights), step)):
            matrix = tables(rows)[1]
            widths[rows] = reach[rows, None] * np.sqrt(((matrix @ covariance[rows]) * matrix).sum(axis=2).clip(0))

    def make(signal: int) -> Function:
        (at,), (matrix,) = tables(slice(signal, signal + 1))
        value, width = (matrix @ weights[signal]).clip(unknown.lower, unknown.upper), widths[signal]
        interval = np.array([value - width, value + width]).clip(unknown.lower, unknown.upper).reshape(2, *shape)
        return Function(unknown.arguments, tuple(at), value.reshape(shape), interval, Spline(knots, weights[[signal]]))

    return make


def _kronecker(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("sai,sbj->sabij", first, second).reshape(len(first), first.shape[1] * second.shape[1], -1)
