"""Sorts definitions into what data may hold and what follows from the unknowns, and checks the readings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sympy as sp

from pdedsl.language.calculus import Apply, Jet, plain, pointwise, total_derivative
from pdedsl.language.equations import is_complex, name_velocities
from pdedsl.language.expressions import Evaluator, Value
from pdedsl.language.family import Axis, Condition, Field, Quantity, Unknown
from pdedsl.language.posedness import coefficient
from pdedsl.language.readings import needed_by
from pdedsl.language.source import span_of


def quantities_of(evaluate: Evaluator, defined: Mapping[str, Value], fields: Sequence[Field]) -> tuple[Quantity, ...]:
    """The readings, and then the real definitions that depend on a field or a lumped state."""
    complex_fields, found = {field.name for field in fields if field.is_complex}, []
    for reading in evaluate.readings.found.values():
        if is_complex(reading.formula, complex_fields):
            raise evaluate.source.error(
                reading.span, "this value is complex", "define its real(), imag() or abs() first"
            )
        if (formula := with_rates(reading.formula, fields)) is None:
            raise evaluate.source.error(reading.span, "this time derivative is too high", "no equation gives it")
        found.append(replace(reading, formula=formula))
    for name, value in defined.items():
        if (
            value.has(Jet)
            and not is_complex(value, complex_fields)
            and (formula := with_rates(value, fields)) is not None
        ):
            span = span_of(evaluate.scope.definitions[name].name)
            found.append(
                Quantity(name, evaluate.in_own_unit(formula, name), evaluate.readings.axes_of(value), span=span)
            )
    return _in_order_of_use(evaluate, found)


def with_rates(value: sp.Expr, fields: Sequence[Field]) -> sp.Expr | None:
    """With each highest time derivative taken from its equation. None if there is a higher one."""
    by_name, rates = {field.name: field for field in fields}, {}
    for jet in (jet for jet in value.atoms(Jet) if "t" in jet.along and jet.field in by_name):
        field, order = by_name[jet.field], jet.along.count("t")
        if order > field.time_order:
            return None
        if order == field.time_order:
            rates[jet] = field.rate
            for axis in (axis for axis in jet.along if axis != "t"):
                rates[jet] = total_derivative(pointwise(rates[jet]), plain(axis))
    return name_velocities(value.xreplace(rates))


def _in_order_of_use(evaluate: Evaluator, quantities: list[Quantity]) -> tuple[Quantity, ...]:
    """A rate may have brought later readings into an earlier one."""
    ordered, waiting = [], {entry.name: entry for entry in quantities}
    while waiting:
        ready = [e for e in waiting.values() if not any(jet.field in waiting for jet in e.formula.atoms(Jet))]
        if not ready:
            span = next(iter(waiting.values())).span
            raise evaluate.source.error(span, "this rate is needed for itself", "write it out from its equation")
        ordered += [waiting.pop(entry.name) for entry in ready]
    return tuple(ordered)


def derived_of(evaluate: Evaluator, defined: Mapping[str, Value], unknowns: Sequence[Unknown]) -> dict[str, sp.Expr]:
    free, varying = [plain(unknown.name) for unknown in unknowns], list(map(plain, evaluate.coordinates))
    return {
        name: evaluate.in_own_unit(value, name)
        for name, value in defined.items()
        if value.has(*free) and not value.has(Jet, Apply, sp.I, *varying)
    }


def check_lumped(evaluate: Evaluator, fields: Sequence[Field]) -> None:
    for field in (field for field in fields if field.is_lumped):
        if axes := evaluate.readings.axes_of(field.rate):
            other = next((entry.name for entry in fields if not entry.is_lumped), "u")
            hint = f"take a value at a place, as in {other}({axes[0]}=0), or integral(...) or mean(...)"
            raise evaluate.source.error(
                field.span, f"the rate of the lumped '{field.name}' varies along {axes[0]}", hint
            )


def check_readings(
    evaluate: Evaluator,
    quantities: Sequence[Quantity],
    fields: Sequence[Field],
    axes: Sequence[Axis],
    conditions: Sequence[Condition],
) -> None:
    error, by_name = evaluate.source.error, {axis.name: axis for axis in axes}
    for over, is_whole, span in evaluate.readings.means:
        for axis in map(by_name.__getitem__, over):
            if is_whole and axis.is_unbounded:
                hint = f"take it over a part, as in mean(u, {axis.name} < 1), or use integral(...)"
                raise error(span, "a mean over an axis without end", hint)
            if not axis.shape and any(_looks_round(field, axis) for field in fields):
                hint = f"name it after the range, as in `{axis.name} in [0, 1], sphere` or `..., cylinder`"
                raise error(span, f"the equation has a term in 1/{axis.name}, but the mean knows of no shape", hint)
    for entry in quantities:
        for name, place in entry.places:
            axis = by_name[name]
            if (
                axis.bounds
                and place.is_number
                and side_of(axis, place) is None
                and not axis.end(0) < place < axis.end(1)
            ):
                hint = f"{name} runs from {axis.end(0):g} to {axis.end(1):g}"
                raise error(entry.span, f"{name} = {float(place):g} lies outside the domain", hint)
    formulas = [field.rate for field in fields] + [condition.residual for condition in conditions]
    for entry in needed_by(formulas, quantities) if not any(field.time_order for field in fields) else ():
        hint = "it may be measured, but not stand in a steady equation or its boundary conditions"
        raise error(entry.span, "a steady family cannot depend on this", hint)
    uses = {c: needed_by([c.residual], quantities) for c in conditions if c.kind != "storing"}
    dependent = {(condition.axis, condition.side) for condition, used in uses.items() if used}
    for entry in (entry for used in uses.values() for entry in used):
        if any((name, side_of(by_name[name], place)) in dependent for name, place in entry.places):
            hint = "let a lumped state stand between them"
            raise error(entry.span, "this boundary value depends in turn on a value from elsewhere", hint)


def side_of(axis: Axis, place: sp.Expr) -> int | None:
    """The end at which a place lies, if it does."""
    for side in (0, 1) if place.is_number and axis.bounds and not axis.periodic else ():
        if math.isclose(place, axis.end(side), rel_tol=0, abs_tol=1e-9 * (axis.ends[1] - axis.ends[0])):
            return side
    return None


def _looks_round(field: Field, axis: Axis) -> bool:
    slope, curvature = (coefficient(field.rate, field.name, axis.name, order) for order in (1, 2))
    return curvature != 0 and sp.expand(slope / curvature).has(1 / axis.symbol)


def bound_places(
    unknowns: Sequence[Unknown], quantities: Sequence[Quantity], axes: Sequence[Axis]
) -> tuple[Unknown, ...]:
    """An unknown place lies in the domain."""
    bounded, by_name = {unknown.name: unknown for unknown in unknowns}, {axis.name: axis for axis in axes}
    for name, place in (pair for entry in quantities for pair in entry.places):
        if (unknown := bounded.get(str(place))) and (axis := by_name[name]).bounds:
            ends = {"lower": max(unknown.lower, axis.end(0)), "upper": min(unknown.upper, axis.end(1))}
            bounded[unknown.name] = replace(unknown, **ends)  # type: ignore[arg-type]
    return tuple(bounded.values())
