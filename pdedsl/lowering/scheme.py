"""The discretised form that every printer reads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import Jet
from pdedsl.lowering.closures import Closure, close_end
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import Tap
from pdedsl.lowering.system import System, as_real
from pdedsl.lowering.upwind import dissipation


@dataclass(frozen=True)
class Scheme:
    """Rates of a real system in terms of taps. `ghosts` is each axis's padding; periodic axes have no closure."""

    system: System
    accuracy: int
    rates: tuple[sp.Expr, ...]
    ghosts: tuple[int, ...]
    closures: tuple[Closure, ...]
    # The arrays that taps read, in order.
    inputs: tuple[str, ...]

    def fewest_nodes(self, axis: int) -> int:
        return max([self.ghosts[axis] + 1, *(c.depth + 1 for c in self.closures if c.axis == axis)])


@lru_cache(maxsize=64)
def discretise(
    system: System, accuracy: int = 2, upwind: bool = False, rough: frozenset[str] = frozenset(), spare: int = 0
) -> Scheme:
    """The last axis gets `spare` more ghosts than its stencils need."""
    system = as_real(system)
    differences, origin = Differences(system.axes, accuracy, rough), (sp.S.Zero,) * len(system.axes)
    rates = [differences.at(clamp_powers(state.rate), origin) for state in system.states]
    if upwind:
        rates = [rate + dissipation(system, state) for rate, state in zip(rates, system.states, strict=True)]
    taps = set().union(*(rate.atoms(Tap) for rate in rates))
    ghosts = tuple(max([accuracy // 2, *(abs(tap.offset[k]) for tap in taps)]) for k in range(len(system.axes)))
    ghosts = (*ghosts[:-1], ghosts[-1] + spare)
    closures = [
        close_end(system, k, side, accuracy, ghosts[k])
        for k, axis in enumerate(system.axes)
        if not axis.periodic
        for side in (0, 1)
    ]
    return Scheme(system, accuracy, tuple(rates), ghosts, tuple(closures), system.parts)


def clamp_powers(formula: sp.Expr) -> sp.Expr:
    """u^m takes u as 0 where rounding or noise has made it negative; it would be NaN there."""

    def is_root(node: sp.Basic) -> bool:
        if not node.is_Pow or node.exp.is_integer or node.exp.is_negative:
            return False
        return node.base.has(Jet) and node.base.is_real and not node.base.is_nonnegative

    return formula.replace(is_root, lambda node: sp.Max(node.base, 0, evaluate=False) ** node.exp)
