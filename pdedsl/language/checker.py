"""Statements to a checked Family."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import sympy as sp
from lark import Tree

from pdedsl.language import limits
from pdedsl.language.boundaries import Boundaries
from pdedsl.language.builtins import INTEGRALS
from pdedsl.language.calculus import TIME, Jet, plain
from pdedsl.language.equations import solve_equations
from pdedsl.language.expressions import Evaluator, has_imaginary_unit
from pdedsl.language.family import NO_AXIS, Axis, Family, Field, Start, TimeAxis
from pdedsl.language.inputs import read_inputs, read_interval
from pdedsl.language.names import name_tokens, plain_arguments, resolve
from pdedsl.language.posedness import bound_signs, bound_squares, require_level
from pdedsl.language.quantities import bound_places, check_lumped, check_readings, derived_of, quantities_of
from pdedsl.language.readings import needed_by
from pdedsl.language.recipe import read_recipe, read_sensors
from pdedsl.language.source import Source
from pdedsl.language.syntax import Statements, parse
from pdedsl.language.units.inference import read_units


@lru_cache(maxsize=64)
def check_family(source: Source, assumed: tuple[str, ...] = ()) -> Family:
    """Checks the text, followed by the `assumed` lines."""
    whole = replace(source, text="\n".join([source.text, *assumed]))
    statements = parse(whole)
    real = not has_imaginary_unit(statements.model)
    evaluate = Evaluator(whole, resolve(whole, statements), real)
    units = read_units(evaluate, statements)
    evaluate = Evaluator(whole, evaluate.scope, real)
    evaluate.conversions, evaluate.shifts = units.conversions, units.shifts
    plain_definitions = {name: entry for name, entry in evaluate.scope.definitions.items() if not entry.parameters}
    values = {name: evaluate.defined(entry) for name, entry in plain_definitions.items()}
    defined = {name: value for name, value in values.items() if value is not None and not value.is_Matrix}
    fields = solve_equations(evaluate)
    check_lumped(evaluate, fields)
    placed = statements.of_kind("condition", "measured", "no_flux", "open")
    at_start = [line for line in placed if line.children[-1].children[:1] == ["t"]]
    at_edges = [line for line in placed if not any(line is other for other in at_start)]
    starts = _starts(evaluate, at_start, fields)
    time = _time(evaluate, statements, starts, at_start)
    axes = _axes(evaluate, statements, at_edges)
    unknowns, givens = read_inputs(evaluate, statements)
    if time.bounds or not starts or not starts[0].time:  # Otherwise the direction of time is not known yet.
        unknowns = bound_signs(whole, fields, axes, unknowns, time.backward)
    spread, lumped = (tuple(field for field in fields if field.is_lumped == is_one) for is_one in (False, True))
    conditions, unbounded = Boundaries(evaluate, at_edges, spread, axes, unknowns, time.backward, lumped).resolve()
    quantities = quantities_of(evaluate, defined, fields)
    check_readings(evaluate, quantities, fields, axes, conditions)
    recipe = read_recipe(evaluate, statements.simulate, fields)
    mentions = Counter(map(str, name_tokens(statements.model)))
    given = {entry.children[0] for line in statements.of_kind("given") for entry in line.children}
    family = Family(
        axes,
        time,
        fields,
        bound_places(unknowns, quantities, axes),
        givens,
        conditions,
        starts,
        unbounded,
        recipe,
        source,
        assumed,
        evaluate.scope.open_axes,
        quantities,
        derived=tuple(derived_of(evaluate, defined, unknowns).items()),
        units=units.names,
        presumed_units=units.presumed,
        names=frozenset(evaluate.scope.names),
        unused=frozenset(name for name in defined if mentions[name] == 1),
        fixed_unknowns=tuple(name for name, _ in source.context.fixed if name not in given),
        notes=(*units.notes, *_changed_meanings(evaluate, statements)),
    )
    sensors = read_sensors(evaluate, statements.simulate, family.measurable)
    wanted = dict(sensors) if source.context.observed is None else source.context.observed
    family = replace(
        family, sensors=sensors, observed=tuple(entry.name for entry in quantities if entry.name in wanted)
    )
    return _with_effective_unknowns(whole, statements, family) if all(axis.bounds for axis in axes) else family


def _with_effective_unknowns(source: Source, statements: Statements, family: Family) -> Family:
    """Refuses an unknown that nothing uses, and leaves out one that belongs to a quantity that the data lack."""
    equations = [field.rate for field in family.fields] + [condition.residual for condition in family.conditions]
    equations += [start.value for start in family.starts if start.value is not None]

    def formulas_with(measured: Iterable[str]) -> list[sp.Expr]:
        used = needed_by([*equations, *map(Jet.of, measured)], family.quantities)
        return equations + [formula for entry in used for formula in entry.formulas]

    def absent_from(formulas: list[sp.Expr]) -> list[str]:
        return [unknown.name for unknown in family.unknowns if not any(f.has(plain(unknown.name)) for f in formulas)]

    formulas = formulas_with(family.measurable)
    for token in (token for token in name_tokens(statements.model) if token in absent_from(formulas)):
        raise source.error(token, f"the unknown '{token}' has no effect", "use it in an equation, or remove it")
    if not family.unbounded and family.steady:
        require_level(source, family.fields, family.conditions)
    family = replace(family, unknowns=bound_squares(family.unknowns, formulas))
    if source.context.observed is None or not (idle := absent_from(formulas_with(family.observed))):
        return family
    return replace(
        family,
        unknowns=tuple(unknown for unknown in family.unknowns if unknown.name not in idle),
        derived=tuple((name, value) for name, value in family.derived if not value.has(*map(plain, idle))),
        notes=(*family.notes, f"left out {', '.join(idle)}, on which nothing in the data depends"),
    )


def _changed_meanings(evaluate: Evaluator, statements: Statements) -> list[str]:
    """Where free names are unknowns, mean(u) in an equation might be meant as an unknown function."""
    if statements.of_kind("unknown", "shared") or not evaluate.source.context.has_integrals:
        return []
    calls = [call for line in evaluate.scope.equations.values() for call in line.find_data("call")]
    texts = {
        evaluate.source.excerpt(call): call.children[0]
        for call in calls
        if call.children[0] in set(INTEGRALS) - evaluate.scope.names and plain_arguments(call)
    }
    return [
        f"{text} is the {name} over the domain; for a function of that name, write `unknown {text}`"
        for text, name in texts.items()
    ]


def _sizes(evaluate: Evaluator, line: Tree, allowed: dict[str, int]) -> dict[str, float]:
    """The cells, points, frames or step of a range, each checked against its limit in `allowed`."""
    sizes: dict[str, float] = {}
    for part in (part for part in line.children[2:] if part.data != "shape"):
        kind = str(part.data)
        value = evaluate.number(part.children[0], of="t" if kind == "step" else "")
        if kind not in allowed or kind in sizes or (sizes and kind in ("cells", "points")):
            raise evaluate.source.error(part, f"'{kind}' does not belong here", f"use {' or '.join(allowed)}, once")
        if kind == "step":
            low, high = read_interval(evaluate, line.children[1], "t")
            if not value > 0 or (high - low) / value > allowed[kind]:
                raise evaluate.source.error(part, "this step is too small", f"the limit is {allowed[kind]:,} steps")
        elif not (fewest := 2 if kind == "frames" else 4) <= value <= allowed[kind] or value != int(value):
            hint = f"use a whole number from {fewest} to {allowed[kind]:,}"
            raise evaluate.source.error(part, f"cannot have {value:,.10g} {kind}", hint)
        sizes[kind] = value
    return sizes


def _axes(evaluate: Evaluator, statements: Statements, at_edges: list[Tree]) -> tuple[Axis, ...]:
    if not evaluate.scope.axes:
        for line in at_edges:
            raise evaluate.source.error(
                line, "a boundary condition, but every state is lumped", "give a start at t = 0"
            )
        return (Axis(NO_AXIS, (0.0, 1.0), centred=False, periodic=True),)
    ranges = {line.children[0]: line for line in statements.of_kind("extent")}
    periodic = list(name_tokens(statements.of_kind("periodic")))
    for name in periodic:
        if name not in evaluate.scope.axes:
            raise evaluate.source.error(name, f"'{name}' is not a space axis", "write periodic x")
    places = [line.children[-1].children for line in at_edges]
    axes: list[Axis] = []
    for name in evaluate.scope.axes:
        marks = tuple(sorted({evaluate.position(place[1], name) for place in places if place[:1] == [name]}))
        axis = Axis(name, (marks[0], marks[-1]) if len(marks) > 1 else None, periodic=name in periodic, marks=marks)
        axis = replace(axis, centred=not axis.periodic)
        if line := ranges.get(name):
            sizes = _sizes(evaluate, line, dict.fromkeys(("cells", "points"), limits.GRID_POINTS))
            count = int(sum(sizes.values())) or None
            axis = replace(
                axis,
                bounds=read_interval(
                    evaluate, line.children[1], name, infinite="inf" not in evaluate.scope.definitions
                ),
                shape=evaluate.scope.shapes.get(name, ""),
                count=count,
                centred="cells" in sizes if sizes else axis.centred,
            )
            if axis.is_unbounded and (count or axis.periodic):
                hint = "leave the grid to the solver" if count else "give the period as its range"
                raise evaluate.source.error(
                    line, f"an axis without end cannot be {'evenly divided' if count else 'periodic'}", hint
                )
            if axis.shape and axis.end(0) < 0:
                raise evaluate.source.error(line, "a radius cannot be negative", "begin its range at 0 or above")
            if (total := math.prod(other.count or 1 for other in (*axes, axis))) > limits.GRID_POINTS:
                cause = f"a grid of {total:,} points cannot fit in memory"
                raise evaluate.source.error(line, cause, f"the limit is {limits.GRID_POINTS:,}")
        axes.append(axis)
    return tuple(axes)


def _time(evaluate: Evaluator, statements: Statements, starts: tuple[Start, ...], lines: list[Tree]) -> TimeAxis:
    for line in statements.of_kind("extent"):
        if line.children[0] == "t":
            low, high = read_interval(evaluate, line.children[1], "t")
            sizes = _sizes(evaluate, line, {"frames": limits.FRAMES, "step": limits.STEPS})
            margin = 1e-9 * (high - low)
            if starts and low + margin < starts[0].time < high - margin:
                hint = f"t runs from {low:g} to {high:g}; a condition belongs at one end"
                raise evaluate.source.error(lines[0].children[-1], "a start in the middle of the time range", hint)
            backward = bool(starts) and starts[0].time >= high - margin
            return TimeAxis((low, high), int(sizes.get("frames", 0)) or None, sizes.get("step"), backward)
    return TimeAxis()


def _starts(evaluate: Evaluator, lines: list[Tree], fields: tuple[Field, ...]) -> tuple[Start, ...]:
    error = evaluate.source.error
    allowed = [field.name + "_t" * order for field in fields for order in range(field.time_order)]
    starts: dict[str, Start] = {}
    for line in lines:
        left, time = line.children[0], evaluate.number(line.children[-1].children[1], of="t")
        name = str(left if line.data == "measured" else left.children[0])
        if name not in allowed or (line.data == "condition" and left.data != "name"):
            hint = f"a start is given for {' or '.join(allowed)}" if allowed else "a steady equation has no start"
            raise error(line, "this is not the start of an evolving field", hint)
        if name in starts:
            raise error(line, f"the start of '{name}' is defined twice", "remove one")
        if any(other.time != time for other in starts.values()):
            raise error(line.children[-1], "starts at different times", "give them all at the same time")
        value = (
            evaluate.scalar(line.children[1]).xreplace({TIME: sp.Rational(time)}) if line.data == "condition" else None
        )
        if value is not None and value.has(Jet):
            raise error(line.children[1], "a start cannot depend on a field", "use coordinates, numbers and unknowns")
        if value is not None and name.removesuffix("_t") in evaluate.scope.lumped and evaluate.readings.axes_of(value):
            raise error(
                line.children[1], "the start of a lumped state cannot vary in space", "use numbers and unknowns"
            )
        starts[name] = Start(name, time, None if value is None else evaluate.in_own_unit(value, name))
    return tuple(starts.values())
