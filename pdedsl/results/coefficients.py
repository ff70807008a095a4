"""Turns the heads' outputs into the constants and functions that users read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from pdedsl.estimate.model.heads import Heads
from pdedsl.estimate.normal import outer
from pdedsl.language.family import Family, Unknown
from pdedsl.results.lazy import Lazy
from pdedsl.results.values import Constant, Correlation, Function, Signal
from pdedsl.solve.space.splines import Knots, Spline

# Table entries along each argument, by the number of arguments.
_TABLE = {1: 33, 2: 13, 3: 7, 4: 5}


def describe(
    heads: Heads,
    values: np.ndarray,
    covariance: np.ndarray | None,
    quantile: np.ndarray,
    ranges: Mapping[str, np.ndarray],
    intervals: np.ndarray | None = None,
    is_logged: np.ndarray | None = None,
) -> Sequence[dict[str, Constant | Function]]:
    """For each signal. `ranges` holds each argument's visited range as (signal, 2).

    `intervals` (signal, output, side) replace the constants' linearised ones. A function that `is_logged` has its band
    on that scale.
    """
    makers: dict[str, Callable[[int], Constant | Function]] = {}
    for unknown in heads.unknowns:
        part = heads.layout.slices[unknown.name]
        block = None if covariance is None else covariance[:, part, part]
        if unknown.arguments:
            spans = np.stack([ranges[argument] for argument in unknown.arguments], axis=1)
            make = _shared_function if unknown.shared else _functions
            logged = np.zeros(len(values), bool) if is_logged is None else is_logged[:, part.start].copy()
            makers[unknown.name] = make(
                unknown, heads.knots[unknown.name], values[:, part].copy(), block, quantile, spans, logged
            )
        elif intervals is not None:
            makers[unknown.name] = _constants(values[:, part.start], intervals[:, part.start])
        else:
            width = np.nan * quantile if block is None else quantile * np.sqrt(block[:, 0, 0].clip(0))
            ends = (values[:, part] + width[:, None] * [-1, 1]).clip(unknown.lower, unknown.upper)
            makers[unknown.name] = _constants(values[:, part.start], ends)
    return Lazy(len(values), lambda signal: {name: make(signal) for name, make in makers.items()})


def correlations(heads: Heads, values: np.ndarray, covariance: np.ndarray) -> Sequence[Correlation]:
    """`values` are NaN where they are undetermined."""
    names, places = np.array(list(heads.constants), str), np.array(list(heads.constants.values()), int)
    blocks, is_known = covariance[:, places[:, None], places], np.isfinite(values[:, places])

    def make(signal: int) -> Correlation:
        kept = is_known[signal] & (np.diag(blocks[signal]) > 0)
        block = blocks[signal][np.ix_(kept, kept)]
        return Correlation(tuple(names[kept].tolist()), (block / outer(np.sqrt(np.diag(block)))).clip(-1, 1).round(12))

    return Lazy(len(values), make)


def in_terms_of(family: Family, signal: Signal) -> Signal:
    """With the coefficients in the family's order, those that were set after them, and every unit that is known."""
    found = {unknown.name: signal.coefficients[unknown.name] for unknown in family.unknowns}
    found |= {name: Constant(value) for name, value in family.source.context.fixed if name in family.fixed_unknowns}
    if not family.units:
        return replace(signal, coefficients=found)
    coefficients, derived = (
        {name: replace(entry, unit=family.units.get(name, "")) for name, entry in table.items()}
        for table in (found, signal.derived)
    )
    return replace(signal, coefficients=coefficients, derived=derived)  # type: ignore[arg-type]


def shared_names(family: Family) -> frozenset[str]:
    shared = {unknown.name for unknown in family.unknowns if unknown.shared} | set(family.fixed_unknowns)
    return frozenset(
        shared | {name for name, value in family.derived if {s.name for s in value.free_symbols} <= shared}
    )


def _constants(values: np.ndarray, intervals: np.ndarray) -> Callable[[int], Constant]:
    table = np.column_stack([values, intervals])

    def make(signal: int) -> Constant:
        value, low, high = table[signal].tolist()
        return Constant(value, (low, high))

    return make


def _shared_function(
    unknown: Unknown,
    knots: tuple[Knots, ...],
    weights: np.ndarray,
    covariance: np.ndarray | None,
    quantile: np.ndarray,
    spans: np.ndarray,
    is_logged: np.ndarray,
) -> Callable[[int], Function]:
    """Once, over all that the signals visited."""
    row = [np.isfinite(weights[:, 0]).argmax()]
    whole = np.stack([np.fmin.reduce(spans[..., 0]), np.fmax.reduce(spans[..., 1])], axis=-1)
    own = None if covariance is None else covariance[row]
    function = _functions(unknown, knots, weights[row], own, quantile[row], whole[None], is_logged[row])(0)
    return lambda signal: function


def _functions(
    unknown: Unknown,
    knots: tuple[Knots, ...],
    weights: np.ndarray,
    covariance: np.ndarray | None,
    quantile: np.ndarray,
    spans: np.ndarray,
    is_logged: np.ndarray,
) -> Callable[[int], Function]:
    spans = np.where(np.isnan(spans), [(k.low, k.high) for k in knots], spans)
    count = _TABLE[len(knots)] if len(knots) > 1 else max(_TABLE[1], 2 * knots[0].count + 1)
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
            widths[rows] = quantile[rows, None] * np.sqrt(((matrix @ covariance[rows]) * matrix).sum(axis=2).clip(0))

    def make(signal: int) -> Function:
        (at,), (matrix,) = tables(slice(signal, signal + 1))
        value, width = (matrix @ weights[signal]).clip(unknown.lower, unknown.upper), widths[signal]
        ends = np.array([-width, width])
        if is_logged[signal]:
            ends = value * np.expm1((ends / (value + 1e-300)).clip(-50, 50))
        interval = (value + ends).clip(unknown.lower, unknown.upper).reshape(2, *shape)
        return Function(unknown.arguments, tuple(at), value.reshape(shape), interval, Spline(knots, weights[[signal]]))

    return make


def _kronecker(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("sai,sbj->sabij", first, second).reshape(len(first), first.shape[1] * second.shape[1], -1)
