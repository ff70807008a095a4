"""What first derivatives carry along an axis: each state's flux, and the speed of the waves that it joins in."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import sympy as sp

from pdedsl.language.calculus import Diff, Jet, additive_terms, as_divergence, at_zero, pointwise, without_deltas
from pdedsl.language.family import Condition
from pdedsl.language.posedness import coefficient, sampled_signs
from pdedsl.lowering.stencils import Size
from pdedsl.lowering.system import State, System, as_real


@dataclass(frozen=True)
class Transport:
    """rate = weight * (flux_x + the sum of drift * state_x + diffusivity * own_xx) + the rest, with weight > 0."""

    weight: sp.Expr
    flux: sp.Expr
    drift: Mapping[str, sp.Expr]
    diffusivity: sp.Expr

    def response(self, state: str) -> sp.Expr:
        """What multiplies that state's slope, but for the weight."""
        return without_deltas(self.flux.diff(Jet.of(state))) + self.drift.get(state, 0)


@dataclass(frozen=True)
class Wave:
    """States whose slopes drive each other along one axis."""

    members: Mapping[str, Transport]

    @cached_property
    def is_convex(self) -> bool:
        """Whether speeds surely never turn back as the states change: for a flux of degree 2, or one like a gas's."""
        jets = list(map(Jet.of, self.members))
        responses = [transport.response(name) for transport in self.members.values() for name in self.members]
        return bool(self.density) or not any(response.diff(jet).has(*jets) for response in responses for jet in jets)

    @cached_property
    def density(self) -> tuple[str, sp.Expr] | None:
        """The member that the fluxes divide by, and that divisor: the member itself, or it with a floor."""
        divisors = {p.base for t in self.members.values() for p in t.flux.atoms(sp.Pow) if p.exp.is_negative}
        for name, divisor in itertools.product(self.members, sorted(divisors, key=str) * (len(self.members) > 1)):
            parts = divisor.args if isinstance(divisor, sp.Max | sp.Add) else (divisor,)
            if Jet.of(name) in parts and not any(part.has(Jet) for part in parts if part != Jet.of(name)):
                return name, divisor
        return None

    @cached_property
    def speed(self) -> sp.Expr:
        """A bound on the eigenvalues from their mean and variance. For one or two states it is exact."""
        matrix = sp.Matrix([[t.weight * t.response(name) for name in self.members] for t in self.members.values()])
        count = len(self.members)
        mean = matrix.trace() / count
        return Size(mean) + sp.sqrt((count - 1) * Size((matrix * matrix).trace() / count - mean**2))


@lru_cache(maxsize=128)
def waves_along(system: System, axis: int) -> tuple[Wave, ...]:
    """Of a real system. Steady equations beside evolving ones, and those above second order, carry nothing."""
    name, is_steady = system.axes[axis].name, all(state.algebraic for state in system.states)
    carried = [s for s in system.states if (is_steady or not s.algebraic) and system.order(s.name, name) in (1, 2)]
    names = [state.name for state in carried]
    transports = {state.name: _transport(system, state, axis, names) for state in carried}
    groups = [{name} for name in names]
    # Steady equations may be written with either sign, so no speed can be told from several of them together.
    for row in () if is_steady else names:
        linked = {row, *(column for column in names if transports[row].response(column) != 0)}
        joined = set().union(*(group for group in groups if group & linked))
        groups = [joined, *(group for group in groups if not group & linked)]
    waves = [Wave({name: transports[name] for name in names if name in group}) for group in groups]
    return tuple(wave for wave in waves if wave.speed != 0)


@lru_cache(maxsize=256)
def is_sealed(system: System, condition: Condition) -> bool:
    """Whether it says that a carried state's whole flux is zero, at the face of a cell."""
    axis = [entry.name for entry in system.axes].index(condition.axis)
    wave = next((wave for wave in waves_along(system, axis) if condition.field in wave.members), None)
    if wave is None or (own := wave.members[condition.field]).drift or not system.axes[axis].centred:
        return False
    slope = Jet.of(condition.field, [condition.axis])
    factor = condition.residual.diff(slope)
    if own.diffusivity == 0:
        return condition.kind == "no flux" and len(wave.members) == 1
    return factor != 0 and sp.expand(at_zero(condition.residual, [slope]) * own.diffusivity - factor * own.flux) == 0


@lru_cache(maxsize=256)
def reflections(system: System, axis: int, side: int) -> dict[str, int]:
    """At a wall, where some of a wave's members have stated values and the others none: -1 for each of the first, which
    are mirrored about their values, and 1 for the others. Only so does the wall let through just what is stated.
    """
    here = [c for c in system.conditions if (c.axis, c.side) == (system.axes[axis].name, side)]
    signs: dict[str, int] = {}
    for wave in waves_along(system, axis):
        own = [c for c in here if c.field in wave.members]
        held = {c.field for c in own if c.residual.atoms(Jet) == {Jet.of(c.field)}}
        free = [name for name in wave.members if name not in held]
        is_wall = 0 < len(held) == len(own) and all(system.order(name, system.axes[axis].name) == 1 for name in free)
        if is_wall and free and not (wave.density and wave.density[0] in held):
            signs |= {name: -1 if name in held else 1 for name in wave.members}
    return signs


@lru_cache(maxsize=64)
def bare_densities(system: System) -> tuple[str, ...]:
    """The states that fluxes divide by as they are."""
    found = [wave.density for axis in range(len(system.axes)) for wave in waves_along(system, axis)]
    return tuple(sorted({name for name, divisor in filter(None, found) if divisor.is_Symbol}))


@lru_cache(maxsize=64)
def with_floor(system: System, floor: float) -> System:
    """Dividing by at least `floor`. Rounding would give the film ahead of a front into nothing any speed."""
    densities = list(map(Jet.of, bare_densities(as_real(system)))) if floor else []

    def floored(rate: sp.Expr) -> sp.Expr:
        divisions = [power for power in rate.atoms(sp.Pow) if power.base in densities and power.exp.is_negative]
        return rate.xreplace({p: sp.Max(p.base, sp.Float(floor), evaluate=False) ** p.exp for p in divisions})

    return (
        replace(system, states=tuple(replace(s, rate=floored(s.rate)) for s in system.states)) if densities else system
    )


def _transport(system: System, state: State, axis: int, carried: list[str]) -> Transport:
    symbol, varying = system.axes[axis].symbol, [entry.symbol for entry in system.axes]
    weight, flux, others = None, sp.S.Zero, sp.S.Zero
    for term in additive_terms(state.rate):
        parts = as_divergence(term, symbol)
        if parts is None or not (term.has(Diff) or not parts[0].has(Jet, *varying)):
            others += term
            continue
        inner = pointwise(parts[1])
        advected = at_zero(inner, [jet for jet in inner.atoms(Jet) if jet.field == state.name and jet.along])
        if not advected.has(*map(Jet.of, carried)) or advected.has(sp.nan, sp.zoo):
            continue
        constant, own = parts[0].as_independent(Jet, *varying, as_Add=False)
        if sampled_signs(own, system.axes, ()) == {-1}:
            constant, own = -constant, -own
        if weight in (None, own):
            weight, flux = own, flux + constant * advected
        else:
            others += parts[0] * Diff(advected, symbol, 1)
    weight = sp.S.One if weight is None else weight
    drift = {name: coefficient(others, name, symbol.name, 1) / weight for name in carried}
    diffusivity = coefficient(state.rate, state.name, symbol.name, 2) / weight
    return Transport(weight, flux, {name: value for name, value in drift.items() if value != 0}, diffusivity)
