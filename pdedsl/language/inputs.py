"""The unknowns and the givens, with their bounds, priors and guesses."""

from __future__ import annotations

import math
from dataclasses import replace

from lark import Tree

from pdedsl.errors import InputError
from pdedsl.language import limits
from pdedsl.language.expressions import Evaluator
from pdedsl.language.family import Bounds, Given, Unknown
from pdedsl.language.names import name_tokens
from pdedsl.language.recipe import read_draw
from pdedsl.language.source import did_you_mean
from pdedsl.language.syntax import Statements


def read_interval(evaluate: Evaluator, tree: Tree, of: str, infinite: bool = False) -> Bounds:
    low, high = (evaluate.number(end, infinite, of) for end in tree.children)
    if not low < high:
        raise evaluate.source.error(tree, "this range is empty", "put the lower end first")
    return low, high


def read_inputs(evaluate: Evaluator, statements: Statements) -> tuple[tuple[Unknown, ...], tuple[Given, ...]]:
    """Those whose value the context does not fix."""
    error, scope, context = evaluate.source.error, evaluate.scope, evaluate.source.context
    lines = statements.of_kind("unknown", "shared", "given")
    declared = {entry.children[0]: (line.data, entry) for line in lines for entry in line.children}
    unknowns, givens = dict[str, Unknown](), []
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
            bounds = read_interval(evaluate, entry.children[3], name, True) if entry and entry.children[3] else ()
            unknowns[name] = Unknown(name, arguments, kind == "shared", *bounds)
    for line in statements.of_kind("prior"):
        unknown = _with_prior(evaluate, line, unknowns)
        unknowns[unknown.name] = unknown
    for option, entries in (("--set", context.fixed), ("--guess", context.guesses)):
        for name, value in entries:
            if name in unknowns and not unknowns[name].lower <= value <= unknowns[name].upper:
                bounds_text = f"[{unknowns[name].lower:g}, {unknowns[name].upper:g}]"
                raise InputError(f"{option} {name}={value:g} is outside its bounds, {bounds_text}")
    fixed, guesses = dict(context.fixed), dict(context.guesses)
    return (
        tuple(replace(unknown, guess=guesses.get(name)) for name, unknown in unknowns.items() if name not in fixed),
        tuple(given for given in givens if given.name not in fixed),
    )


def _with_prior(evaluate: Evaluator, line: Tree, unknowns: dict[str, Unknown]) -> Unknown:
    error, (left, kind, *_) = evaluate.source.error, line.children
    constants = [name for name, unknown in unknowns.items() if not unknown.arguments]
    name = evaluate.source.excerpt(left)
    if name not in constants:
        hint = did_you_mean(name, constants, f"a prior is for one of {', '.join(constants) or 'the unknown constants'}")
        raise error(left, f"'{name}' is not an unknown constant", hint)
    if unknowns[name].prior:
        raise error(left, f"'{name}' has two priors", "remove one")
    draw, unknown = read_draw(evaluate, line, name, ()), unknowns[name]
    lower = max(unknown.lower, draw.get("low", 0.0 if draw.distribution == "lognormal" else -math.inf))
    upper = min(unknown.upper, draw.get("high", math.inf))
    if not lower < upper:
        raise error(kind, f"this prior leaves '{name}' no range", "widen it or the bounds; --set fixes a value")
    return replace(unknown, lower=lower, upper=upper, prior=draw)
