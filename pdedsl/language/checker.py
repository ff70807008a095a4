"""Statements to a checked Family."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import sympy as sp
from lark import Tree

from pdedsl.language import limits
from pdedsl.language.boundaries import Boundaries
from pdedsl.language.calculus import TIME, Jet, plain
from pdedsl.language.equations import solve_equations
from pdedsl.language.expressions import Evaluator, has_imaginary_unit
from pdedsl.language.family import Axis, Bounds, Family, Field, Given, Start, TimeAxis, Unknown
from pdedsl.language.names import name_tokens, resolve
from pdedsl.language.posedness import bound_signs, bound_squares, require_level
from pdedsl.language.recipe import read_recipe
from pdedsl.language.source import Source
from pdedsl.language.syntax import Statements, parse


@lru_cache(maxsize=64)
def check_family(source: Source, assumed: tuple[str, ...] = ()) -> Family:
    """Checks the text, followed by the `assumed` lines."""
    whole = replace(source, text="\n".join([source.text, *assumed]))
    statements = parse(whole)
    real = not has_imaginary_unit(statements.model)
    evaluate = Evaluator(whole, resolve(whole, statements), real)
    for definition in evaluate.scope.definitions.values():
        evaluate.check_definition(definition)
    fields = solve_equations(evaluate)
    placed = statements.of_kind("condition", "measured", "no_flux", "open")
    at_start = [line for line in placed if line.children[-1].children[:1] == ["t"]]
    at_edges = [line for line in placed if not any(line is other for other in at_start)]
    starts = _starts(evaluate, at_start, fields)
    time = _time(evaluate, statements, starts, at_start)
    axes = _axes(evaluate, statements, at_edges)
    unknowns, givens = _inputs(evaluate, statements)
    if time.bounds or not starts or not starts[0].time:  # Otherwise the direction of time is not known yet.
        unknowns = bound_signs(whole, fields, axes, unknowns, time.backward)
    conditions, unbounded = Boundaries(evaluate, at_edges, fields, axes, unknowns, time.backward).resolve()
    formulas = [field.rate for field in fields] + [condition.residual for condition in conditions]
    formulas += [start.value for start in starts if start.value is not None]
    if all(axis.bounds for axis in axes):
        unused = [unknown.name for unknown in unknowns if not any(f.has(plain(unknown.name)) for f in formulas)]
        for token in (token for token in name_tokens(statements.model) if token in unused):
            raise whole.error(token, f"the unknown '{token}' has no effect", "use it in an equation, or remove it")
        unknowns = bound_squares(unknowns, formulas)
        if not unbounded and not any(field.time_order for field in fields):
            require_level(whole, fields, conditions)
    recipe = read_recipe(evaluate, statements.simulate, fields)
    open_axes = evaluate.scope.open_axes
    return Family(
        axes, time, fields, unknowns, givens, conditions, starts, unbounded, recipe, source, assumed, open_axes
    )


def _interval(evaluate: Evaluator, tree: Tree, infinite: bool = False) -> Bounds:
    low, high = (evaluate.number(end, infinite) for end in tree.children)
    if not low < high:
        raise evaluate.source.error(tree, "this range is empty", "put the lower end first")
    return low, high


def _sizes(evaluate: Evaluator, line: Tree, allowed: dict[str, int]) -> dict[str, float]:
    """The cells, points, frames or step of a range, each checked against its limit in `allowed`."""
    sizes: dict[str, float] = {}
    for part in (part for part in line.children[2:] if part.data != "shape"):
        kind, value = str(part.data), evaluate.number(part.children[0])
        if kind not in allowed or kind in sizes or (sizes and kind in ("cells", "points")):
            raise evaluate.source.error(part, f"'{kind}' does not belong here", f"use {' or '.join(allowed)}, once")
        if kind == "step":
            low, high = _interval(evaluate, line.children[1])
            if not value > 0 or (high - low) / value > allowed[kind]:
                raise evaluate.source.error(part, "this step is too small", f"the limit is {allowed[kind]:,} steps")
        elif not (fewest := 2 if kind == "frames" else 4) <= value <= allowed[kind] or value != int(value):
            hint = f"use a whole number from {fewest} to {allowed[kind]:,}"
            raise evaluate.source.error(part, f"cannot have {value:,.10g} {kind}", hint)
        sizes[kind] = value
    return sizes


def _axes(evaluate: Evaluator, statements: Statements, at_edges: list[Tree]) -> tuple[Axis, ...]:
    ranges = {line.children[0]: line for line in statements.of_kind("extent")}
    periodic = list(name_tokens(statements.of_kind("periodic")))
    for name in periodic:
        if name not in evaluate.scope.axes:
            raise evaluate.source.error(name, f"'{name}' is not a space axis", "write periodic x")
    places = [line.children[-1].children for line in at_edges]
    axes: list[Axis] = []
    for name in evaluate.scope.axes:
        marks = tuple(sorted({evaluate.position(place[1]) for place in places if place[:1] == [name]}))
        axis = Axis(name, (marks[0], marks[-1]) if len(marks) > 1 else None, periodic=name in periodic, marks=marks)
        axis = replace(axis, centred=not axis.periodic)
        if line := ranges.get(name):
            sizes = _sizes(evaluate, line, dict.fromkeys(("cells", "points"), limits.GRID_POINTS))
            count = int(sum(sizes.values())) or None
            axis = replace(
                axis,
                bounds=_interval(evaluate, line.children[1], infinite="inf" not in evaluate.scope.definitions),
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
            low, high = _interval(evaluate, line.children[1])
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
        left, time = line.children[0], evaluate.number(line.children[-1].children[1])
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
        starts[name] = Start(name, time, value)
    return tuple(starts.values())


def _inputs(evaluate: Evaluator, statements: Statements) -> tuple[tuple[Unknown, ...], tuple[Given, ...]]:
    error, scope = evaluate.source.error, evaluate.scope
    lines = statements.of_kind("unknown", "shared", "given")
    declared = {entry.children[0]: (line.data, entry) for line in lines for entry in line.children}
    unknowns, givens = [], []
    for name, arguments in scope.inputs.items():
        kind, entry = declared.get(name, ("unknown", None))
        place = entry or next(token for token in name_tokens(statements.model) if token == name)
        allowed = evaluate.coordinates if kind == "given" else (*evaluate.coordinates, *scope.equations)
        if not set(arguments) <= set(allowed) or len(set(arguments)) < len(arguments):
            hint = f"it may take {', '.join(allowed)}, once each; for a product write {name}*(...)"
            raise error(place, f"'{name}' cannot take these arguments", hint)
        if len(arguments) > limits.FUNCTION_ARGUMENTS:
            raise error(place, "too many arguments", f"the limit is {limits.FUNCTION_ARGUMENTS}")
        if kind == "given":
            givens.append(Given(name, arguments))
        else:
            bounds = _interval(evaluate, entry.children[2], True) if entry and entry.children[2] else ()
            unknowns.append(Unknown(name, arguments, kind == "shared", *bounds))
    return tuple(unknowns), tuple(givens)
