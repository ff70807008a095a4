"""Readings and measured definitions on a grid: each is a term at every node, added up along some axes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Literal

import sympy as sp

from pdedsl.language.calculus import Jet, derivative_order
from pdedsl.language.family import Quantity
from pdedsl.language.quantities import side_of
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import HALF, Geometry, Offset, shifted, step

Span = Literal["each", "all", "first", "last"]
# Pairs of a weight and an offset along one axis.
_Nodes = list[tuple[sp.Expr, sp.Rational]]


@dataclass(frozen=True)
class Sum:
    """Along each axis it keeps `each` node's term, adds `all` of them, or takes that of the `first` or the `last`."""

    name: str
    term: sp.Expr
    spans: tuple[Span, ...]


def as_sum(quantity: Quantity, differences: Differences) -> Sum:
    spans, along = zip(*(_along(quantity, differences, k) for k in range(len(differences.axes))), strict=True)
    terms = [
        sp.Mul(*[weight for weight, _ in nodes]) * differences.at(quantity.formula, tuple(at for _, at in nodes))
        for nodes in itertools.product(*along)
    ]
    return Sum(quantity.name, sp.Add(*terms), spans)


def _along(quantity: Quantity, differences: Differences, k: int) -> tuple[Span, _Nodes]:
    axis, zero, here = differences.axes[k], sp.S.Zero, (sp.S.Zero,) * len(differences.axes)
    if axis.name in quantity.over:
        # A node on the boundary owns half a cell.
        ends = [step(differences.past_end(k, here, side)) for side in (0, 1) if not (axis.centred or axis.periodic)]
        return "all", [(differences.width(k, here) * (1 - sp.Add(*ends) / 2), zero)]
    place = dict(quantity.places).get(axis.name)
    if place is None:
        return "each" if axis.name in quantity.axes else "first", [(sp.S.One, zero)]
    side, fields = side_of(axis, place), {jet.field for jet in quantity.formula.atoms(Jet)}
    if side is not None:
        span: Span = "last" if side else "first"
        outward = sp.Integer(2 * side - 1)
        if not axis.centred:
            return span, [(sp.S.One, zero)]
        # On the face, a flux is the very one that the scheme lets through. No ghost serves a higher derivative there.
        if all(derivative_order(quantity.formula, field, axis.name) < 2 for field in fields):
            return span, [(sp.S.One, outward / 2)]
        return span, [(3 * HALF, zero), (-HALF, -outward)]
    if axis.periodic:
        period = Geometry.of("high", k) - Geometry.of("low", k)
        return "all", [(sum(_hat(differences, k, here, place + turn * period) for turn in (-1, 0, 1)), zero)]
    if not axis.centred:
        return "all", [(_hat(differences, k, here, place), zero)]
    before, after = (shifted(here, k, by) for by in (-HALF, HALF))
    is_first = step(differences.past_end(k, before, 0))
    return "all", [(_hat(differences, k, after, place), HALF), (is_first * _hat(differences, k, before, place), -HALF)]


def _hat(differences: Differences, k: int, offset: Offset, place: sp.Expr) -> sp.Expr:
    """The weight of this node or face in linear interpolation to the place."""
    low, middle, high = (differences.position(k, shifted(offset, k, sp.Integer(by))) for by in (-1, 0, 1))
    return sp.Max(
        sp.Min((place - low) / (middle - low), (high - place) / (high - middle), evaluate=False), 0, evaluate=False
    )
