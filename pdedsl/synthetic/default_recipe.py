"""Draws for whatever the `simulate:` block leaves out, sized so that each term matters and none dominates."""

from __future__ import annotations

import math
from collections.abc import Collection

import sympy as sp

from pdedsl.language.calculus import Apply, Jet, additive_terms, derivative_order, has_derivative, pointwise
from pdedsl.language.checker import check_family
from pdedsl.language.family import Family, Unknown
from pdedsl.language.printing import recipe_line
from pdedsl.lowering.sizes import natural_sizes


def default_length(family: Family) -> float:
    return min(axis.ends[1] - axis.ends[0] for axis in family.axes) / (8 if len(family.axes) == 1 else 5)


def with_full_recipe(family: Family, supplied: Collection[str] = ()) -> Family:
    """The family with an assumed `simulate:` line for each name that neither it nor `supplied` covers."""
    covered = {*family.recipe, *supplied, *(start.field for start in family.starts if start.value is not None)}
    inputs = [*family.unknowns, *(Unknown(given.name, given.arguments, lower=0.0) for given in family.givens)]
    lines = [_unknown_line(family, unknown) for unknown in inputs if unknown.name not in covered]
    for field in family.fields:
        if field.is_lumped and field.name not in covered:
            lines.append(f"{field.name} ~ uniform(0.5, 1.5)")
        elif field.time_order and field.name not in covered:
            limits = ", min=0, max=1" if _needs_positive(family, field.name) else ""
            lines.append(f"{field.name} ~ gp(length={default_length(family):.3g}{limits})")
        if field.time_order == 2 and f"{field.name}_t" not in covered:
            lines.append(f"{field.name}_t = 0")
    return (
        check_family(family.source, (*family.assumed, "simulate:", *(f"  {line}" for line in lines)))
        if lines
        else family
    )


def _unknown_line(family: Family, unknown: Unknown) -> str:
    if unknown.prior:
        return recipe_line(unknown.name, unknown.prior)
    low, high = unknown.lower, unknown.upper
    if math.isfinite(high - low):
        middle, spread = (low + high) / 2, 0.4 * (high - low)
    else:
        changes = dict.fromkeys(family.axis_names, default_length(family)) | {"t": _duration(family)}
        changes |= dict.fromkeys(family.field_names, 1.0)
        sizes = {axis.name: max(map(abs, axis.ends)) for axis in family.axes} | {"t": _duration(family)}
        size = natural_sizes(family, sizes | dict.fromkeys(family.field_names, 1.0), changes).get(unknown.name, 1.0)
        middle, spread = (high - size if math.isfinite(high) else max(low, 0) + size), size / 2
    if not unknown.arguments:
        return f"{unknown.name} ~ uniform({middle - spread:.3g}, {middle + spread:.3g})"
    spans = {axis.name: axis.ends[1] - axis.ends[0] for axis in family.axes} | {"t": _duration(family)}
    length = max(spans.get(argument, 6.0) for argument in unknown.arguments) / 3
    middle, spread = (0.0, 2 * spread) if math.isinf(low) and math.isinf(high) else (middle, spread / 2.5)
    return (
        f"{unknown.name}({', '.join(unknown.arguments)}) ~ gp(length={length:.3g}, mean={middle:.3g}, std={spread:.3g})"
    )


def _duration(family: Family) -> float:
    return family.time.bounds[1] - family.time.bounds[0] if family.time.bounds else 1.0


def _needs_positive(family: Family, name: str) -> bool:
    """Whether the field appears in a root, in its own diffusivity or in logistic growth."""
    value = Jet.of(name)
    for field in family.fields:
        for term in additive_terms(pointwise(field.rate)):
            known = term.replace(Apply, lambda *_: sp.S.One)
            if not known.has(value):
                continue
            spreads = derivative_order(known, name, family.axes[0].name) == 2
            is_growth = not has_derivative(known) and known.is_polynomial(value) and sp.degree(known, value) == 2
            if (
                spreads
                or is_growth
                or any(not power.exp.is_Integer and power.base.has(value) for power in known.atoms(sp.Pow))
            ):
                return True
    return False
