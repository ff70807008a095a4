"""Gives a switch at an unknown time or level a slope, so that a fit can tell which way to move it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from dataclasses import replace

import sympy as sp

from pdedsl.language.calculus import TIME, Jet, plain
from pdedsl.lowering.system import State, System


def with_ramps(system: System, unknowns: Collection[str], width: Callable[[str], float]) -> System:
    """Each `where` that compares an unknown with t or a field changes over about the `width` of that."""

    def moving(condition: sp.Basic) -> list[sp.Symbol]:
        return sorted((s for s in condition.free_symbols if s == TIME or (isinstance(s, Jet) and not s.along)), key=str)

    def is_switch(condition: sp.Basic) -> bool:
        return bool(moving(condition) and condition.free_symbols & set(map(plain, unknowns)))

    switches = [test for formula in system.formulas for test in formula.atoms(sp.Rel) if is_switch(test)]
    if not switches:
        return system
    # The recursive functions below outlive this call, and through `width` they would keep the caller's data.
    widths = {symbol: width(symbol.name) for test in switches for symbol in moving(test)}

    def depth(test: sp.Rel) -> sp.Expr:
        """How far inside the test is, in ramps."""
        inside = test.gts - test.lts
        return inside / (sum(abs(inside.diff(symbol)) * widths[symbol] for symbol in moving(test)) + sp.Float(1e-300))

    def share(condition: sp.Basic) -> sp.Expr:
        if isinstance(condition, sp.And):
            tests = [test for test in condition.args if is_switch(test) and hasattr(test, "lts")]
            sums = [sp.expand(depth(one) + depth(other)) for one, other in itertools.combinations(tests, 2)]
            # This factor makes the product of a window's two ramps their difference, so a short pulse keeps its area.
            overlaps = [1 - sp.exp(-2 * (length + abs(length))) for length in sums if not moving(length)]
            return sp.Mul(*map(share, condition.args), *overlaps)
        if not is_switch(condition) or not hasattr(condition, "lts"):
            return sp.Piecewise((1, condition), (0, True))
        return (1 + sp.tanh(2 * depth(condition))) / 2

    def ramp(*pairs: sp.Tuple) -> sp.Expr:
        (value, condition), *others = pairs
        if not others or not any(is_switch(test) for _, test in pairs):
            return sp.Piecewise(*pairs)
        if not is_switch(condition):
            return sp.Piecewise((value, condition), (ramp(*others), True))
        return share(condition) * value + (1 - share(condition)) * ramp(*others)

    def ramped(state: State) -> State:
        balance = state.balance and replace(state.balance, supply=state.balance.supply.replace(sp.Piecewise, ramp))
        return replace(state, rate=state.rate.replace(sp.Piecewise, ramp), balance=balance)

    return replace(
        system,
        states=tuple(map(ramped, system.states)),
        conditions=tuple(replace(c, residual=c.residual.replace(sp.Piecewise, ramp)) for c in system.conditions),
    )
