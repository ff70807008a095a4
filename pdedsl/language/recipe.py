"""Checks the `simulate:` block."""

from __future__ import annotations

import sympy as sp
from lark import Tree

from pdedsl.language.calculus import TIME, Apply, Diff, Jet, plain
from pdedsl.language.expressions import Evaluator
from pdedsl.language.family import Draw, Field
from pdedsl.language.names import plain_arguments
from pdedsl.language.source import did_you_mean

# Each distribution's settings, and how many of them are required.
_DISTRIBUTIONS = {
    "uniform": (("low", "high"), 2),
    "loguniform": (("low", "high"), 2),
    "normal": (("mean", "std"), 2),
    "gp": (("length", "mean", "std", "min", "max"), 0),
    "binary": (("low", "high", "length"), 2),
}


def read_recipe(evaluate: Evaluator, lines: tuple[Tree, ...], fields: tuple[Field, ...]) -> dict[str, Draw | sp.Expr]:
    """What each name is drawn from or set to. Names of the block's own serve its formulas."""
    source, scope = evaluate.source, evaluate.scope
    starts = {field.name for field in fields} | {f"{field.name}_t" for field in fields if field.time_order == 2}
    targets: dict[str, Tree] = {}
    for line in lines:
        name = _target(evaluate, line.children[0], starts)
        if name in targets:
            raise source.error(line.children[0], f"'{name}' is defined twice", f"see line {targets[name].meta.line}")
        targets[name] = line
    own = {name: plain(name) for name in targets if name not in starts and name not in scope.inputs}
    recipe: dict[str, Draw | sp.Expr] = {}
    for name, line in targets.items():
        if line.data == "draw":
            recipe[name] = _draw(evaluate, line, varies=name in starts or bool(scope.inputs.get(name)))
            continue
        value = evaluate.scalar(line.children[1], own)
        value = value.xreplace({TIME: sp.S.Zero}) if name in starts else value
        allowed = {*(scope.axes if name in starts else scope.inputs.get(name, ())), *own}
        allowed |= {constant for constant, arguments in scope.inputs.items() if not arguments}
        stray = sorted(str(symbol) for symbol in value.free_symbols if symbol.name not in allowed - {name})
        if stray or value.has(Diff, Apply):
            hint = "use its own arguments, numbers and constants"
            raise source.error(line.children[1], f"'{name}' cannot depend on {', '.join(stray)}", hint)
        recipe[name] = value.xreplace({jet: Jet.of(jet.field) for jet in value.atoms(Jet)})
    return _inline(evaluate, recipe, targets, own)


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


def _draw(evaluate: Evaluator, line: Tree, varies: bool) -> Draw:
    source, (_, kind, *arguments) = evaluate.source, line.children
    if kind not in _DISTRIBUTIONS:
        hint = did_you_mean(kind, _DISTRIBUTIONS, f"use {', '.join(_DISTRIBUTIONS)}")
        raise source.error(kind, f"unknown distribution '{kind}'", hint)
    names, required = _DISTRIBUTIONS[kind]
    usage = f"write {kind}({', '.join(names)})"
    if kind in ("gp", "binary") and not varies:
        raise source.error(kind, f"{kind}(...) draws a function, but this is a constant", "use uniform(low, high)")
    settings: dict[str, float] = {}
    for index, argument in enumerate(arguments):
        name, value = (
            argument.children if argument.data == "keyword" else ((*names, "")[min(index, len(names))], argument)
        )
        if name not in names or name in settings:
            raise source.error(argument, f"{kind}(...) does not take this", usage)
        settings[str(name)] = evaluate.number(value)
    if not set(names[:required]) <= set(settings):
        raise source.error(kind, f"{kind}(...) lacks a setting", usage)
    for low, high in (("low", "high"), ("min", "max")):
        if {low, high} <= set(settings) and settings[low] > settings[high]:
            raise source.error(kind, f"{low} is above {high}", "swap them")
    for name in ("length", "std", *(("low",) if kind == "loguniform" else ())):
        if settings.get(name, 1) <= 0:
            raise source.error(kind, f"{name} must be positive", usage)
    return Draw(str(kind), tuple(settings.items()))  # type: ignore[arg-type]
