"""Fluxes whose conductivity depends on the state and can all but vanish, as in an unsaturated soil.

Between a wet node and a dry one, the conductivity at their mean state would be as good as zero, and the flux would
grow as the dry node wets. The mean of the two nodes' own conductivities has neither fault. Where what is carried
changes faster than diffusion can smooth it, as just under saturation, the upstream node counts for more.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import Apply, Diff, Jet, additive_terms, at_zero, has_derivative, pointwise
from pdedsl.language.family import Condition
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import HALF, TINY, Offset, Size, Tap, shifted, step
from pdedsl.lowering.system import State, System


@lru_cache(maxsize=64)
def seeping_terms(system: System, state: State) -> tuple[tuple[sp.Expr, Diff], ...]:
    """Each such divergence in the rate, with its factor."""
    own, found = Jet.of(state.name), []
    is_supply = state.balance is not None and state.rate == state.balance.supply
    for term in additive_terms(state.rate):
        for flux in (factor for factor in sp.Mul.make_args(term) if isinstance(factor, Diff)):
            inner, slope = _inside(flux), Jet.of(state.name, [flux.args[1].name])
            if (
                flux.args[2] > 2 - has_derivative(flux.args[0])
                or inner.has(Diff)
                or not (conductivity := inner.diff(slope)).has(own)
            ):
                continue
            can_dry = _is_zero_at(conductivity, own, sp.S.Zero) or any(e.has(own) for e in conductivity.atoms(sp.exp))
            inflows = [
                _stated(c, inner) for c in system.conditions if (c.field, c.axis) == (state.name, slope.along[0])
            ]
            is_fed = can_dry and any(value not in (None, 0) for value in inflows)
            may_vanish = any(call.function in system.vanishing for call in conductivity.atoms(Apply))
            if is_fed or (
                flux.args[2] == 1 and (is_supply or may_vanish or _vanishes_on_boundary(system, own, conductivity))
            ):
                found.append((term / flux, flux))
    return tuple(found)


def _inside(divergence: Diff) -> sp.Expr:
    """Its flux; that of (u^2)_xx is 2*u*u_x."""
    inner, axis, order = divergence.args
    return pointwise(Diff(inner, axis, 1)) if order == 2 and not has_derivative(inner) else inner


def _vanishes_on_boundary(system: System, own: Jet, conductivity: sp.Expr) -> bool:
    """As at the drain of a water table. The conductivity there alone would seal it."""
    held = [c.residual for c in system.conditions if c.residual.atoms(Jet) == {own} and c.residual.diff(own).is_number]
    values = [-at_zero(residual, [own]) / residual.diff(own) for residual in held]
    return any(_is_zero_at(conductivity, own, value) for value in values)


def _is_zero_at(conductivity: sp.Expr, own: Jet, value: sp.Expr) -> bool:
    # A power that is still to be fitted is taken as positive.
    powers = {power.exp: sp.S.One for power in conductivity.atoms(sp.Pow) if power.exp.is_Symbol}
    return at_zero(conductivity.xreplace(powers).xreplace({own: own + value}), [own]) == 0


@lru_cache(maxsize=64)
def without_seepage(system: System) -> System:
    def rest(state: State) -> State:
        seeping = [factor * flux for factor, flux in seeping_terms(system, state)]
        return replace(state, rate=sp.Add(*additive_terms(state.rate)) - sum(seeping)) if seeping else state

    return replace(system, states=tuple(map(rest, system.states)))


@lru_cache(maxsize=64)
def stated_fluxes(system: System) -> dict[Condition, sp.Expr]:
    """The conditions that give such a flux outright, as rain on a soil does, and its value.

    It goes straight onto the face of the cell. To solve for a ghost that carries it may fail where the soil is dry.
    """
    stated = {}
    for state, condition in itertools.product(system.states, system.conditions):
        fluxes = [_inside(flux) for _, flux in seeping_terms(system, state) if flux.args[1].name == condition.axis]
        is_centred = next(axis.centred for axis in system.axes if axis.name == condition.axis)
        is_own = condition.field == state.name and len(fluxes) == 1 and is_centred
        if is_own and (value := _stated(condition, fluxes[0])) is not None:
            stated[condition] = value
    return stated


def _stated(condition: Condition, flux: sp.Expr) -> sp.Expr | None:
    slope = Jet.of(condition.field, [condition.axis])
    # SymPy would multiply into the branches of a choice, where nothing cancels.
    choices = {choice: sp.Dummy() for choice in condition.residual.atoms(sp.Piecewise) if choice.has(Jet)}
    residual, flux = condition.residual.xreplace(choices), flux.xreplace(choices)
    factor = sp.factor_terms(residual.diff(slope)) / sp.factor_terms(flux.diff(slope))
    rest = sp.expand_mul(at_zero(residual, [slope]) - factor * at_zero(flux, [slope]))
    return None if factor == 0 or any(part.has(Jet, *choices.values()) for part in (factor, rest)) else -rest / factor


def divergence(
    system: System, state: State, flux: Diff, differences: Differences, clamp: Callable[[sp.Expr], sp.Expr]
) -> sp.Expr:
    axis, origin = [entry.symbol for entry in system.axes].index(flux.args[1]), (sp.S.Zero,) * len(system.axes)
    low, high = (_through_face(system, state, clamp(_inside(flux)), differences, axis, side) for side in (0, 1))
    return (high - low) / differences.width(axis, origin)


def _through_face(
    system: System, state: State, flux: sp.Expr, differences: Differences, axis: int, side: int
) -> sp.Expr:
    origin: Offset = (sp.S.Zero,) * len(system.axes)
    name, outward = system.axes[axis].name, 2 * side - 1
    face, slope = shifted(origin, axis, outward * HALF), Jet.of(state.name, [name])
    inside, outside = Tap.of(state.name, origin), Tap.of(state.name, shifted(origin, axis, outward))
    share, is_open = HALF, sp.S.One
    ends = [c for c in system.conditions if (c.field, c.axis, c.side) == (state.name, name, side)]
    if system.axes[axis].centred and not system.axes[axis].periodic:
        # A ghost is no state of the medium, but the value on the boundary is. A stated flux holds at that value.
        at_end = step(differences.past_end(axis, face, side))
        outside += at_end * (inside - outside) / 2
        if any(has_derivative(condition.residual) for condition in ends):
            share, is_open = (1 + at_end) / 2, 1 - at_end

    def at_nodes(formula: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        hidden = sp.Dummy(real=True)
        formula = formula.xreplace({Jet.of(state.name): hidden})
        return differences.at(formula, face, known={hidden: inside}), differences.at(
            formula, face, known={hidden: outside}
        )

    (near, far), carried, conductivities = map(at_nodes, (flux, at_zero(flux, [slope]), flux.diff(slope)))
    change, across = Size(carried[1] - carried[0]), outward * (outside - inside)
    # The cell Péclet number is twice the first of these over the second.
    carrying, smoothing = change * differences.width(axis, face), Size(sum(conductivities) * across)
    upstream = carrying**2 / (carrying**2 + smoothing**2 + TINY)
    inner = (1 - share) * near + share * far + is_open * upstream * change * (step(across * sum(conductivities)) - HALF)
    if state.balance:
        # Where the two differ little, their geometric mean is the more accurate in a soil.
        contrast = ((conductivities[1] - conductivities[0]) / (sum(conductivities) + TINY)) ** 2
        inner -= is_open * contrast * (1 - contrast) * (near + far - sum(carried)) / 4
    for value in (stated_fluxes(system)[condition] for condition in ends if condition in stated_fluxes(system)):
        is_end = differences.past_end(axis, face, side) > 0
        return sp.Piecewise((differences.at(value, face), is_end), (inner, True), evaluate=False)
    return inner
