"""Turns centred fluxes into upwind ones where advection dominates, so that fronts neither oscillate nor stray.

The states on the two sides of a face come from limited slopes, or at first order from the nodes as they are. One
nonlinear law then takes Godunov's flux, which picks the entropy solution, and a system takes Rusanov's. The change
fades out as diffusion resolves the flow, and is nothing below a cell Péclet number of 2.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from pdedsl.language.calculus import Jet, has_derivative
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import HALF, TINY, Offset, Size, Tap, shifted, step
from pdedsl.lowering.system import State, System
from pdedsl.lowering.transport import Transport, Wave, is_sealed, reflections, waves_along

States = Mapping[str, sp.Expr]


def upwinding(system: System, state: State, differences: Differences, limited: bool) -> sp.Expr:
    """What to add to the state's centred rate."""
    origin: Offset = (sp.S.Zero,) * len(system.axes)
    total = sp.S.Zero
    for axis in range(len(system.axes)):
        for wave in (wave for wave in waves_along(system, axis) if state.name in wave.members):
            right, left = (
                _Face(system, state, wave, differences, limited, axis, shifted(origin, axis, by)).change()
                for by in (HALF, -HALF)
            )
            weight = differences.at(wave.members[state.name].weight, origin)
            total += weight * (right - left) / differences.width(axis, origin)
    return total


def with_level_walls(system: System, upwinded: System) -> System:
    """With a zero slope at each sealed wall, where `upwinding` takes the carried flux away instead.

    No ghost could cancel that flux at a cell Péclet number of 2, and above it the ghost would change its sign.
    """
    conditions = [
        replace(c, residual=Jet.of(c.field, [c.axis])) if is_sealed(upwinded, c) else c for c in system.conditions
    ]
    return replace(system, conditions=tuple(conditions))


def _largest(values: list[sp.Expr]) -> sp.Expr:
    return sp.Max(*dict.fromkeys(values), evaluate=False)


def _van_leer(behind: sp.Expr, ahead: sp.Expr) -> sp.Expr:
    return (behind * Size(ahead) + Size(behind) * ahead) / (Size(behind) + Size(ahead) + TINY)


def _minmod(behind: sp.Expr, ahead: sp.Expr) -> sp.Expr:
    """Where a shock is attached to a fan, any steeper slope lets it settle at a wrong height on every grid."""
    smaller, larger = (extreme(behind, ahead, evaluate=False) for extreme in (sp.Min, sp.Max))
    return sp.Max(smaller, 0, evaluate=False) + sp.Min(larger, 0, evaluate=False)


@dataclass(frozen=True)
class _Face:
    """Fluxes are signed as in rate = flux_x."""

    system: System
    state: State
    wave: Wave
    differences: Differences
    limited: bool
    axis: int
    offset: Offset

    @property
    def own(self) -> Transport:
        return self.wave.members[self.state.name]

    def node(self, side: int, further: int = 0) -> States:
        """The node beside the face, or one `further` from it."""
        offset = shifted(self.offset, self.axis, (2 * side - 1) * (HALF + further))
        return {name: Tap.of(name, offset) for name in self.wave.members}

    @cached_property
    def middle(self) -> States:
        return {name: (self.node(0)[name] + self.node(1)[name]) / 2 for name in self.wave.members}

    @cached_property
    def sides(self) -> tuple[States, States]:
        return self._reconstructed(0), self._reconstructed(1)

    def _reconstructed(self, side: int) -> States:
        near, far, across = self.node(side), self.node(side, 1), self.node(1 - side)
        if self.limited:
            limiter = _van_leer if self.wave.is_convex else _minmod
            near, far, across = (self._per_density(states, -1) for states in (near, far, across))
            return self._per_density({n: near[n] + limiter(near[n] - far[n], across[n] - near[n]) / 2 for n in near}, 1)
        if self.system.axes[self.axis].periodic or self.state.name in reflections(self.system, self.axis, side):
            return near
        # A ghost is no state of the medium, but the value on the boundary is.
        return {
            n: near[n] + step(self.differences.past_end(self.axis, self.offset, side)) * (self.middle[n] - near[n])
            for n in near
        }

    def _per_density(self, states: States, power: int) -> States:
        """Slopes are limited in velocities and the like, as those of momenta would give a thin layer any speed."""
        if not self.wave.density:
            return states
        name, formula = self.wave.density
        density = formula.xreplace({Jet.of(name): states[name]})
        return {n: value if n == name else value * density**power for n, value in states.items()}

    def value(self, formula: sp.Expr, states: States) -> sp.Expr:
        """On the face, with the wave's members at these values."""
        hidden = {Jet.of(name): sp.Dummy(real=True) for name in states}
        known = {hidden[Jet.of(name)]: value for name, value in states.items()}
        return self.differences.at(formula.xreplace(hidden), self.offset, known=known)

    def change(self) -> sp.Expr:
        """Of the flux. At an end with a condition on the slope, that alone decides what passes."""
        upwind = self._rusanov() if len(self.wave.members) > 1 else self._godunov() + self._drift()
        name = self.system.axes[self.axis].name
        closed = [
            (
                -self.value(self.own.flux, self.middle) * int(is_sealed(self.system, c)),
                self.differences.past_end(self.axis, self.offset, c.side) > 0,
            )
            for c in self.system.conditions
            if (c.field, c.axis) == (self.state.name, name)
            and (has_derivative(c.residual) or is_sealed(self.system, c))
        ]
        return (
            sp.Piecewise(*closed, (self._share() * upwind, True), evaluate=False) if closed else self._share() * upwind
        )

    def _fastest(self, speed: sp.Expr, states: list[States]) -> sp.Expr:
        return _largest([self.value(speed, these) for these in states])

    @cached_property
    def _speed(self) -> sp.Expr:
        """In the units of the flux."""
        if len(self.wave.members) > 1:
            return self._fastest(self.wave.speed, list(self.sides)) / self.value(self.own.weight, self.middle)
        own, states = Jet.of(self.state.name), [self.node(0), self.middle, self.node(1)]
        slope, drift = self.own.flux.diff(own), self.own.drift.get(self.state.name, 0)
        if not slope.has(own):
            return self._fastest(Size(slope + drift), [*self.sides, self.middle])
        # Secants change smoothly even where the flux has a kink or a cusp, as a soil's conductivity has at saturation.
        left, centre, right = (self.value(self.own.flux, these) for these in states)
        across = Size(states[2][self.state.name] - states[0][self.state.name])
        secant = 2 * _largest([Size(centre - left), Size(right - centre)]) / (across + TINY)
        return secant + self._fastest(Size(sp.sympify(drift)), states)

    def _share(self) -> sp.Expr:
        if self.own.diffusivity == 0:
            return sp.S.One
        diffusion = Size(self.value(self.own.diffusivity, self.middle)) / self.differences.width(self.axis, self.offset)
        return sp.Max(1 - 2 * diffusion / (self._speed + TINY), 0, evaluate=False)

    @cached_property
    def _jump(self) -> sp.Expr:
        """Across the face, signed so that adding it to the flux diffuses. A steady equation may have either sign."""
        jump = self.sides[1][self.state.name] - self.sides[0][self.state.name]
        if not self.state.algebraic or self.own.diffusivity == 0:
            return jump
        return (1 - 2 * step(-self.value(self.own.diffusivity, self.middle))) * jump

    def _godunov(self) -> sp.Expr:
        """The extreme of the flux between the two sides, which three samples give unless it turns within them."""
        flux, own = self.own.flux, Jet.of(self.state.name)
        left, right, centred = (self.value(flux, states) for states in (*self.sides, self.middle))
        if not flux.diff(own).has(own):
            return (left + right) / 2 - centred + Size(self.value(flux.diff(own), self.middle)) * self._jump / 2
        between = self.value(flux, {n: (self.sides[0][n] + self.sides[1][n]) / 2 for n in self.middle})
        most, least = (extreme(left, between, right, evaluate=False) for extreme in (sp.Max, sp.Min))
        return least + step(self._jump) * (most - least) - centred

    def _drift(self) -> sp.Expr:
        drift = self.own.drift.get(self.state.name)
        if drift is None:
            return sp.S.Zero
        states = [*self.sides, self.middle]
        return self._reconstruction() + self._fastest(Size(drift), states) * self._jump / 2 + self._path(drift)

    def _path(self, drift: sp.Expr) -> sp.Expr:
        """Makes g(u)*u_x the slope of its integral, by Simpson's rule, so that a shock moves at the right speed."""
        if not drift.has(Jet.of(self.state.name)):
            return sp.S.Zero
        left, centre, right = (self.value(drift, states) for states in (self.node(0), self.middle, self.node(1)))
        inside = left if self.offset[self.axis] > 0 else right
        across = self.node(1)[self.state.name] - self.node(0)[self.state.name]
        return self.offset[self.axis] * ((left + 4 * centre + right) / 6 - inside) * across

    def _reconstruction(self) -> sp.Expr:
        left, right = self.sides
        drifts = {name: drift for name, drift in self.own.drift.items() if name in left}
        return sum(self.value(d, self.middle) * ((left[n] + right[n]) / 2 - self.middle[n]) for n, d in drifts.items())

    def _rusanov(self) -> sp.Expr:
        left, right, centred = (self.value(self.own.flux, states) for states in (*self.sides, self.middle))
        return (left + right) / 2 - centred + self._reconstruction() + self._speed * self._jump / 2
