"""Turns the numbers in a family's text into run-time arguments, so that changing one compiles nothing."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import Apply
from pdedsl.lowering.scheme import Scheme
from pdedsl.lowering.stencils import Geometry, is_stencil, rebuilt


def lift_numbers(scheme: Scheme) -> tuple[Scheme, tuple[float, ...]]:
    """The scheme with `number0`, `number1`, ... in their places, and their values. Exponents stay."""
    values, weights = list[float](), dict[float, Geometry]()

    def lift(node: sp.Basic, seen: dict[float, Geometry]) -> sp.Basic:
        if isinstance(node, sp.Expr) and node.is_number and node.is_real:
            size = abs(float(node))
            if size not in (0, 1) and size not in seen:
                seen[size] = Geometry.of("number", len(values))
                values.append(size)
            return node if size in (0, 1) else seen[size] if node > 0 else -seen[size]
        if isinstance(node, Apply):
            return Apply(node.args[0], *[lift(argument, seen) for argument in node.arguments], *node.orders)
        if node.is_Pow and node.exp.is_number:
            return lift(node.base, seen) ** node.exp
        # A stencil's weights are lifted apart: one that happens to equal a coefficient must not change the source.
        seen = weights if is_stencil(node) else seen
        # SymPy orders terms by their numbers too, and the source must not depend on those.
        is_sorted = isinstance(node, sp.Add | sp.Mul)
        return rebuilt(node, [lift(part, seen) for part in (sorted(node.args, key=_shape) if is_sorted else node.args)])

    shared: dict[float, Geometry] = {}
    rates, closures = tuple(lift(rate, shared) for rate in scheme.rates), []
    for closure in scheme.closures:
        own: dict[float, Geometry] = {}
        closures.append(replace(closure, update=tuple((ghost, lift(value, own)) for ghost, value in closure.update)))
    readings, outputs = (
        tuple(replace(entry, term=lift(entry.term, {})) for entry in group)
        for group in (scheme.readings, scheme.outputs)
    )
    return replace(scheme, rates=rates, closures=tuple(closures), readings=readings, outputs=outputs), tuple(values)


@lru_cache(maxsize=4096)
def _shape(node: sp.Basic) -> str:
    if node.is_Pow and node.exp.is_number:
        return f"{_shape(node.base)}^{node.exp}"
    if isinstance(node, sp.Expr) and node.is_number:
        return ""
    return f"{type(node).__name__}({','.join(sorted(map(_shape, node.args)))})" if node.args else str(node)
