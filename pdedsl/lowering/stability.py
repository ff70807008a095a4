"""The linearisation from which stable steps and stiffness are judged."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import Jet, at_zero, pointwise, without_deltas
from pdedsl.lowering.system import System, as_real


@dataclass(frozen=True)
class Coupling:
    """How the rate of state `row` responds to one derivative of state `column`."""

    row: int
    column: int
    orders: tuple[int, ...]
    value: sp.Expr
    # Whether the row is a steady equation's, which sets no pace.
    is_steady: bool


@lru_cache(maxsize=64)
def linearise(system: System) -> tuple[Coupling, ...]:
    system = as_real(system)
    couplings = []
    for row, state in enumerate(system.states):
        rate = pointwise(state.rate)
        for jet in sorted(rate.atoms(Jet), key=str):
            orders = tuple(jet.along.count(axis.name) for axis in system.axes)
            value = without_deltas(rate.diff(jet))
            # A rough state's curvatures say little about stability, and without diffusion nor do its slopes.
            value = at_zero(
                value,
                [other for other in value.atoms(Jet) if len(other.along) > (system.highest_order > 1 or any(orders))],
            )
            if value != 0:
                couplings.append(Coupling(row, system.parts.index(jet.field), orders, value, state.algebraic))
    return tuple(couplings)


def is_dissipative(system: System) -> bool:
    """Whether each state's highest derivative is its own and of even order, so that FTCS can be stable."""
    couplings = linearise(system)
    for row, state in enumerate(as_real(system).states):
        here = [coupling for coupling in couplings if coupling.row == row]
        highest = max((sum(coupling.orders) for coupling in here), default=0)
        own = any(coupling.column == row and sum(coupling.orders) == highest for coupling in here)
        if state.algebraic or highest % 2 or (highest and not own):
            return False
    return True
