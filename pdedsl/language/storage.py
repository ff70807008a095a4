"""Keeps an equation such as `theta(h)_t = ...` as a balance, which the chain rule would not conserve."""

from __future__ import annotations

from collections.abc import Collection

import sympy as sp
from lark import Tree

from pdedsl.language.calculus import TIME, Jet, at_zero, pointwise
from pdedsl.language.capacities import amount_of
from pdedsl.language.expressions import Evaluator
from pdedsl.language.family import Balance
from pdedsl.language.posedness import sampled_signs

# Branches of a `where` that differ by less than this share meet, but for the rounding of their constants.
_ROUNDED = 0.01


def balance_of(evaluate: Evaluator, line: Tree, field: str, first_order: Collection[str]) -> Balance | None:
    """None unless the time derivatives add up to that of one amount, nonlinear in the `first_order` fields."""
    residual, amounts = evaluate.with_amounts(line)
    amounts |= {jet: Jet.of(jet.field) for jet in residual.atoms(Jet) if jet.along == ("t",)}
    amount, supply = sp.S.Zero, at_zero(residual, amounts)
    has_shocks = max((len(jet.along) for jet in pointwise(supply).atoms(Jet)), default=0) == 1
    for change, stored in amounts.items():
        factor = -residual.diff(change)
        is_capacity = factor.has(Jet) and isinstance(stored, Jet)
        part = amount_of(factor, stored, has_shocks) if is_capacity else factor * stored
        if part is None or factor.has(TIME, *amounts) or (factor.has(Jet) and not isinstance(stored, Jet)):
            return None
        amount += part
    fields = amount.atoms(Jet)
    if any(jet.field not in first_order for jet in fields) or any("t" in jet.along for jet in supply.atoms(Jet)):
        return None
    _refuse_jumps(evaluate, line, amount)
    if not any(amount.diff(jet).has(Jet) for jet in fields):
        return None
    if sampled_signs(amount.diff(Jet.of(field)), (), ()) == {-1}:
        return Balance(-amount, -supply)
    return Balance(amount, supply)


def _refuse_jumps(evaluate: Evaluator, line: Tree, amount: sp.Expr) -> None:
    """At a jump the field stays put while the amount changes, so no value of the field says how much is stored."""
    for choice in amount.atoms(sp.Piecewise):
        (yes, test), *others = choice.args
        if len(others) != 1 or not isinstance(test, sp.Rel) or len(test.atoms(Jet)) != 1:
            continue
        (jet,), gap = test.atoms(Jet), test.lhs - test.rhs
        if gap.diff(jet).has(jet) or gap.diff(jet) == 0:
            continue
        level = -at_zero(gap, [jet]) / gap.diff(jet)
        one, other = (value.xreplace({jet: level}) for value in (yes, others[0][0]))
        if sampled_signs(abs(one - other) - _ROUNDED * (abs(one) + abs(other)), (), ()) == {1}:
            hint = f"spread the jump over a small range w, as in L*(1 + tanh(({jet} - level)/w))/2"
            raise evaluate.source.error(line, f"the amount under the time derivative jumps at a level of {jet}", hint)
