"""Keeps a step from passing over the pole of a saturating rate such as c/(K + c).

With a small K the rate is the same on both sides of the pole, so a step that lands beyond it sees no error.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import Jet, has_derivative
from pdedsl.language.family import Balance
from pdedsl.lowering.stencils import Size
from pdedsl.lowering.system import System


@lru_cache(maxsize=64)
def saturating_divisors(system: System) -> tuple[sp.Expr, ...]:
    """Sums that are linear in one state, and divide a multiple of that state."""
    found = set()
    for product in (node for formula in system.formulas for node in formula.atoms(sp.Mul)):
        for divisor in (factor.base for factor in product.args if factor.is_Pow and factor.exp == -1):
            jets = [jet for jet in divisor.atoms(Jet) if jet in product.args and jet.is_real]
            is_linear = len(jets) == 1 and not divisor.diff(jets[0]).has(Jet) and divisor.atoms(Jet) == set(jets)
            if divisor.is_Add and is_linear and not has_derivative(divisor):
                found.add(divisor)
    return tuple(sorted(found, key=str))


@lru_cache(maxsize=64)
def with_positive(system: System, divisors: tuple[sp.Expr, ...]) -> System:
    """The same while these stay positive. Beyond the pole the rate changes its sign, which a step cannot miss."""
    sizes = {1 / divisor: 1 / Size(divisor) for divisor in divisors}
    states = [
        replace(
            s,
            rate=s.rate.xreplace(sizes),
            balance=s.balance and Balance(s.balance.amount, s.balance.supply.xreplace(sizes)),
        )
        for s in system.states
    ]
    return replace(system, states=tuple(states)) if divisors else system
