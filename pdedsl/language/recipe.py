"""Checks the `simulate:` block."""

from __future__ import annotations

from collections.abc import Mapping

import sympy as sp
from lark import Tree

from pdedsl.language.calculus import TIME, Apply, Diff, Jet, plain
from pdedsl.language.expressions import Evaluator
from pdedsl.language.family import Draw, Field, Sensors
from pdedsl.language.names import plain_arguments
from pdedsl.language.source import did_you_mean

# Each distribution's settings, and how many of them are required.
_DISTRIBUTIONS = {
    "uniform": (("low", "high"), 2),
    "loguniform": (("low", "high"), 2),
    "normal": (("mean", "std"), 2),
    "lognormal": (("median", "factor"), 2),
    "gp": (("length", "mean", "std", "min", "max"), 0),
    "binary": (("low", "high", "length"), 2),
}


def read_recipe(evaluate: Evaluator, lines: tuple[Tree, ...], fields: tuple[Field, ...]) -> dict[str, Draw | sp.Expr]:
    """What each name is drawn from or set to. Names of the block's own serve its formulas."""
    source, scope = evaluate.source, evaluate.scope
    starts = {field.name for field in fields} | {f"{field.name}_t" for field in fields if field.time_order == 2}
    targets: dict[str, Tree] = {}
    for line in (line for line in lines if line.data != "observe"):
        name = _target(evaluate, line.children[0], starts)
        if name in targets:
            raise source.error(line.children[0], f"'{name}' is defined twice", f"see line {targets[name].meta.line}")
        targets[name] = line
    own = {name: plain(name) for name in targets if name not in starts and name not in scope.inputs}
    local = {name: evaluate.in_common_units(symbol, name) for name, symbol in own.items()}
    recipe: dict[str, Draw | sp.Expr] = {}
    for name, line in targets.items():
        is_field = name in starts and name not in scope.lumped and name.removesuffix("_t") not in scope.lumped
        if line.data == "draw":
            recipe[name] = read_draw(evaluate, line, name, scope.axes if is_field else scope.inputs.get(name, ()))
            continue
        value = evaluate.in_own_unit(evaluate.scalar(line.children[1], local), name)
        value = value.xreplace({TIME: sp.S.Zero}) if name in starts else value
        allowed = {*(scope.axes if is_field else scope.inputs.get(name, ())), *own}
        allowed |= {constant for constant, arguments in scope.inputs.items() if not arguments}
        stray = sorted(str(symbol) for symbol in value.free_symbols if symbol.name not in allowed - {name})
        if stray or value.has(Diff, Apply):
            hint = "use its own arguments, numbers and constants"
            raise source.error(line.children[1], f"'{name}' cannot depend on {', '.join(stray)}", hint)
        recipe[name] = value.xreplace({jet: Jet.of(jet.field) for jet in value.atoms(Jet)})
    fixed = dict(source.context.fixed)
    return {name: entry for name, entry in _inline(evaluate, recipe, targets, own).items() if name not in fixed}


def read_sensors(evaluate: Evaluator, lines: tuple[Tree, ...], measurable: Mapping[str, tuple[str, ...]]) -> Sensors:
    """The `observe` lines."""
    error, sensors = evaluate.source.error, dict[str, dict[str, list[float]]]()
    for line in (line for line in lines if line.data == "observe"):
        places: dict[str, list[float]] = {}
        for entry in (entry for part in line.find_data("places") for entry in part.children):
            if entry.data == "keyword":
                axis, entry = entry.children
            places.setdefault(axis, []).append(evaluate.number(entry, of=axis))
        for name in (name for name in line.children if not isinstance(name, Tree)):
            if name not in measurable:
                hint = did_you_mean(name, measurable, f"the family has {', '.join(measurable)}")
                raise error(name, f"'{name}' cannot be observed", hint)
            if name in sensors:
                raise error(name, f"'{name}' is observed twice", "list all of its places on one line")
            for axis in (axis for axis in places if axis not in measurable[name]):
                raise error(axis, f"'{name}' does not vary along {axis}", f"write `observe {name}`")
            sensors[str(name)] = places
    return tuple(
        (name, tuple((str(axis), tuple(sorted(set(at)))) for axis, at in places.items()))
        for name, places in sensors.items()
    )


def _inline(
    evaluate: Evaluator, recipe: dict[str, Draw | sp.Expr], lines: dict[str, Tree], own: dict[str, sp.Symbol]
) -> dict[str, Draw | sp.Expr]:
    """Checks that the block's own names are used and that formulas refer to earlier lines or to draws."""
    formulas = {name: value for name, value in recipe.items() if not isinstance(value, Draw)}
    for name, symbol in own.items():
        if not any(value.has(symbol) for value in formulas.values()):
            hint = did_you_mean(name, evaluate.scope.names, "name an unknown, a given or a field")
            raise evaluate.source.error(lines[name].children[0], f"unknown name '{name}'", hint)
    for index, (name, value) in enumerate(formulas.items()):
        for later in list(formulas)[index + 1 :]:
            if value.has(plain(later)) and formulas[later].free_symbols:
                raise evaluate.source.error(lines[name], f"'{later}' is used before it is set", "move its line up")
    return recipe


def _target(evaluate: Evaluator, left: Tree, starts: set[str]) -> str:
    source, scope = evaluate.source, evaluate.scope
    if left.data not in ("name", "call"):
        raise source.error(left, "expected a name", "write a ~ uniform(1, 2), or b(u) = -u")
    name = str(left.children[0])
    if name in scope.definitions or name in evaluate.coordinates:
        raise source.error(left, f"'{name}' is defined twice", "only unknowns, givens and fields are simulated")
    expected = scope.axes if name in starts else scope.inputs.get(name, ())
    if left.data == "call" and plain_arguments(left) != expected:
        hint = f"write {name}({', '.join(expected)})" if expected else "name an unknown, a given or a field"
        raise source.error(
            left, f"'{name}' does not take these arguments", did_you_mean(name, scope.names - {name}, hint)
        )
    return name


def read_draw(evaluate: Evaluator, line: Tree, drawn: str, along: tuple[str, ...]) -> Draw:
    """Of the name `drawn`, which varies `along` these arguments."""
    source, (_, kind, *arguments) = evaluate.source, line.children
    if kind not in _DISTRIBUTIONS:
        hint = did_you_mean(kind, _DISTRIBUTIONS, f"use {', '.join(_DISTRIBUTIONS)}")
        raise source.error(kind, f"unknown distribution '{kind}'", hint)
    names, required = _DISTRIBUTIONS[kind]
    usage = f"write {kind}({', '.join(names)})"
    if kind in ("gp", "binary") and not along:
        raise source.error(kind, f"{kind}(...) draws a function, but this is a constant", "use uniform(low, high)")
    settings: dict[str, float] = {}
    for index, argument in enumerate(arguments):
        name, value = (
            argument.children if argument.data == "keyword" else ((*names, "")[min(index, len(names))], argument)
        )
        if name not in names or name in settings:
            raise source.error(argument, f"{kind}(...) does not take this", usage)
        of = {"length": "".join(along[:1]), "factor": ""}.get(name, drawn)
        settings[str(name)] = evaluate.number(value) / float(evaluate.factor(of))
    if not set(names[:required]) <= set(settings):
        raise source.error(kind, f"{kind}(...) lacks a setting", usage)
    for low, high in (("low", "high"), ("min", "max")):
        if {low, high} <= set(settings) and settings[low] > settings[high]:
            raise source.error(kind, f"{low} is above {high}", "swap them")
    if settings.get("factor", 2) <= 1:
        raise source.error(kind, "the factor must be over 1", f"{usage}; a factor of 2 means from half to double")
    for name in ("length", "std", "median", *(("low",) if kind == "loguniform" else ())):
        if settings.get(name, 1) <= 0:
            raise source.error(kind, f"{name} must be positive", usage)
    return Draw(str(kind), tuple(settings.items()))  # type: ignore[arg-type]
