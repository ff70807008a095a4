"""What can be added to an unknown function without changing the equations, so that no data can determine it."""

from __future__ import annotations

from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import Apply, pointwise
from pdedsl.language.family import Family


def free_parts(family: Family) -> dict[str, sp.Expr]:
    """For each such function f of one argument, h'/h of the h whose multiples are free. For a constant that is 0."""
    formulas = [field.rate for field in family.fields] + [condition.residual for condition in family.conditions]
    formulas += [start.value for start in family.starts if start.value is not None]
    found = {u.name: _growth(tuple(formulas), u.name) for u in family.unknowns if len(u.arguments) == 1}
    return {name: growth for name, growth in found.items() if growth is not None}


@lru_cache(maxsize=64)
def _growth(formulas: tuple[sp.Expr, ...], name: str) -> sp.Expr | None:
    expanded = sp.Matrix([pointwise(formula) for formula in formulas])
    calls = {call for call in expanded.atoms(Apply) if call.function == name}
    by_order = {call.orders[0]: call for call in calls}
    if calls and 0 not in by_order:
        return sp.S.Zero
    if len(calls) != 2 or set(by_order) != {0, 1}:
        return None
    value, slope = sp.Dummy(real=True), sp.Dummy(real=True)
    factors = expanded.xreplace({by_order[0]: value, by_order[1]: slope}).jacobian([value, slope]).tolist()
    ratios = {sp.factor_terms(-first / second) for first, second in factors if first != 0 or second != 0}
    growth, argument = ratios.pop() if len(ratios) == 1 else sp.nan, by_order[0].arguments[0]
    return growth if growth.free_symbols <= {argument} and not growth.has(sp.nan, sp.zoo) else None
