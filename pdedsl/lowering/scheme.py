"""The discretised form that every printer reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import sympy as sp

from pdedsl.language.calculus import TIME, Apply, Jet, at_zero, without_deltas
from pdedsl.lowering.closures import Closure, close_end
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.radial import as_flux_form
from pdedsl.lowering.seepage import divergence, seeping_terms, stated_fluxes, without_seepage
from pdedsl.lowering.stencils import TINY, Size, Tap, rebuilt
from pdedsl.lowering.sums import Sum, as_sum
from pdedsl.lowering.system import State, System, as_real
from pdedsl.lowering.upwind import upwinding, with_level_walls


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
    readings: tuple[Sum, ...] = ()
    outputs: tuple[Sum, ...] = ()

    def fewest_nodes(self, axis: int) -> int:
        return max([self.ghosts[axis] + 1, *(c.depth + 1 for c in self.closures if c.axis == axis)])


@lru_cache(maxsize=64)
def discretise(
    system: System,
    accuracy: int = 2,
    upwind: bool = False,
    rough: frozenset[str] = frozenset(),
    spare: int = 0,
    graded: frozenset[int] = frozenset(),
) -> Scheme:
    """An `accuracy` of 1 asks for upwinding without slopes. The last axis gets `spare` more ghosts than it needs."""
    system = as_real(system)
    for radius in (system.axes[axis].symbol for axis in sorted(graded)):
        states = [replace(state, rate=as_flux_form(state.rate, state.name, radius)) for state in system.states]
        system = replace(system, states=tuple(states))
    differences, origin = Differences(system.axes, max(accuracy, 2), rough, graded), (sp.S.Zero,) * len(system.axes)
    rest = without_seepage(system)
    rates = [differences.at(clamp_powers(state.rate), origin) for state in rest.states]
    if upwind:
        changes = [upwinding(rest, state, differences, limited=accuracy > 1) for state in rest.states]
        rates = [_guarded(rate + change) for rate, change in zip(rates, changes, strict=True)]
    for k, state in enumerate(system.states):
        for factor, flux in seeping_terms(system, state):
            rates[k] += differences.at(factor, origin) * divergence(system, state, flux, differences, clamp_powers)
    rates = [rate.replace(partial(_is_value_of, system.positive), Size) if system.positive else rate for rate in rates]
    readings, outputs = (
        tuple(as_sum(replace(entry, formula=clamp_powers(entry.formula)), differences) for entry in group)
        for group in (system.readings, system.outputs)
    )
    taps = set().union(*(value.atoms(Tap) for value in (*rates, *(entry.term for entry in (*readings, *outputs)))))
    least = differences.accuracy // 2
    ghosts = tuple(max([least, *(abs(tap.offset[k]) for tap in taps)]) for k in range(len(system.axes)))
    ghosts = (*ghosts[:-1], ghosts[-1] + spare)
    closed = replace(system, conditions=tuple(c for c in system.conditions if c not in stated_fluxes(system)))
    closures = [
        close_end(
            with_level_walls(closed, rest) if upwind else closed,
            differences,
            k,
            side,
            ghosts[k],
            accuracy if upwind else 0,
        )
        for k, axis in enumerate(system.axes)
        if not axis.periodic
        for side in (0, 1)
    ]
    return Scheme(system, accuracy, tuple(rates), ghosts, tuple(closures), system.recorded, readings, outputs)


@lru_cache(maxsize=64)
def as_supplies(system: System) -> System:
    """With each balance's supply as the rate, which is then that of the amount."""
    states = [replace(state, rate=state.balance.supply) if state.balance else state for state in system.states]
    return replace(system, states=tuple(states))


@lru_cache(maxsize=64)
def storage_scheme(scheme: Scheme, graded: frozenset[int]) -> Scheme:
    """On the same grid: each state's amount, and then each amount's derivative by each state."""
    system, origin = scheme.system, (sp.S.Zero,) * len(scheme.ghosts)
    amounts = list(map(_amount, system.states))
    capacities = [without_deltas(amount.diff(Jet.of(name))) for amount in amounts for name in system.parts]
    differences = Differences(system.axes, 2, graded=graded)
    rates = tuple(differences.at(value, origin) for value in (*amounts, *capacities))
    return replace(scheme, rates=rates, closures=(), readings=(), outputs=())


def _amount(state: State) -> sp.Expr:
    if not state.balance:
        return sp.S.Zero if state.algebraic else Jet.of(state.name)
    # Beside a constant such as a soil's residual water, what a nearly empty cell holds would be lost to rounding.
    amount = state.balance.amount.as_independent(Jet, TIME, as_Add=True)[1]
    return amount.replace(_is_root, lambda node: sp.Piecewise((node, node.base > 0), (0, True)))


def _is_value_of(functions: frozenset[str], node: sp.Basic) -> bool:
    return isinstance(node, Apply) and node.function in functions and not any(node.orders)


def _is_root(node: sp.Basic) -> bool:
    if not node.is_Pow or node.exp.is_integer or node.exp.is_negative:
        return False
    is_real = node.base.is_real or (not node.base.has(sp.I) and all(jet.is_real for jet in node.base.atoms(Jet)))
    return node.base.has(Jet, Tap) and is_real and not node.base.is_nonnegative


def clamp_powers(formula: sp.Expr) -> sp.Expr:
    """u^m takes u as 0 where rounding or noise has made it negative; it would be NaN there."""
    return formula.replace(_is_root, lambda node: sp.Max(node.base, 0, evaluate=False) ** node.exp)


@lru_cache(maxsize=4096)
def _guarded(node: sp.Basic) -> sp.Basic:
    """Ahead of a front into nothing, q^2/h is 0 and not 0/0, and a root of a state is one of at least 0."""
    node = rebuilt(node, list(map(_guarded, node.args)))
    if not node.is_Pow or not node.base.has(Tap):
        return node
    if node.exp.is_negative:
        if at_zero(node.base, node.base.atoms(Tap)) != 0:
            return node
        inverse = node.base / (node.base**2 + TINY)
        return (inverse if node.exp.is_integer else Size(inverse)) ** -node.exp
    is_safe = node.exp.is_integer or isinstance(node.base, sp.Max | sp.Abs | Size)
    return node if is_safe else sp.Max(node.base, 0, evaluate=False) ** node.exp
