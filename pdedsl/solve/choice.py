"""Chooses the scheme and the stepper for a grid, from the symbolic form and the stiffness."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast, get_args

import numpy as np
import sympy as sp

from pdedsl.errors import InputError
from pdedsl.language.calculus import Diff, Jet, at_zero
from pdedsl.lowering.closures import is_mirror
from pdedsl.lowering.spectral import spectral_form
from pdedsl.lowering.stability import is_dissipative
from pdedsl.lowering.system import System, as_real
from pdedsl.solve.devices import CPU, Placement
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.grid import Grid
from pdedsl.solve.parameters import Layout
from pdedsl.solve.solution import Resolution, Stepper
from pdedsl.solve.stiffness import Frozen

SCHEMES = (*get_args(Stepper), "upwind")
# By number of axes: where refinement of an undeclared grid ends.
MOST_COUNT = {1: 8192, 2: 256, 3: 64}
# Work under this takes a millisecond, which no other stepper's compilation would repay.
_TRIFLE = 3e6

_grid = lru_cache(maxsize=64)(Grid)


@dataclass(frozen=True)
class Chooser:
    """`step` is the declared step, and `scheme` the one that the user named."""

    system: System
    layout: Layout
    step: float | None = None
    scheme: str | None = None
    rough: frozenset[str] = frozenset()
    placement: Placement = CPU

    @property
    def grid_is_declared(self) -> bool:
        return all(axis.count for axis in self.system.axes)

    def grid(self, counts: tuple[int, ...]) -> Grid:
        return _grid(self.system.axes, counts)

    def solver(self, resolution: Resolution) -> FiniteSolver:
        return FiniteSolver(self.system, self.layout, resolution, self.rough, self.placement)

    def choose(
        self, counts: tuple[int, ...], parameters: np.ndarray, start: np.ndarray, times: np.ndarray, tolerance: float
    ) -> Resolution:
        """The cheapest stable way to solve on this grid."""
        self._check_scheme()
        grid, horizon = self.grid(counts), float(times[-1] - times[0]) or 1.0
        resolution = Resolution(counts, "ftcs", step=self.step or np.inf, tolerance=tolerance / 30)
        if self.scheme == "ftcs" or (self.step and not self.scheme and is_dissipative(self.system)):
            return resolution if self.step else replace(resolution, step=horizon * min(0.01, 10 * tolerance))
        frozen = Frozen.at(self.system, self.layout, grid, parameters, start, times)
        finest = [
            h * n / (a.count or MOST_COUNT[len(counts)] // 2)
            for a, h, n in zip(grid.axes, grid.spacings, counts, strict=True)
        ]
        upwind = self.scheme == "upwind" or (self.scheme != "exponential" and frozen.peclet(tuple(finest)) > 2)
        # On a declared grid the scheme is part of the model, so it must not depend on which signals are in the batch.
        is_spectral = not self.scheme and (self.grid_is_declared or not upwind) and spectral_form(self.system)
        if self.scheme == "exponential" or is_spectral:
            return replace(resolution, stepper="exponential")
        accuracy = 2 if upwind or any(axis.count for axis in grid.axes) or not self.is_smooth() else 4
        resolution = replace(resolution, accuracy=accuracy, upwind=upwind)
        named = cast(Stepper | None, None if self.scheme == "upwind" else self.scheme)
        resolution = replace(resolution, stepper=named or self._cheapest(resolution, frozen, grid, horizon, len(times)))
        if upwind and resolution.stepper == "explicit":
            # A front is never smooth enough for a tight error estimate; the Courant number sets the step instead.
            courant = 0.5 / (frozen.spectrum(grid.spacings)[2].max() + 1e-300)
            return replace(resolution, step=min(resolution.step, courant), tolerance=max(tolerance, 1e-4))
        return resolution

    def restep(
        self, resolution: Resolution, parameters: np.ndarray, start: np.ndarray, times: np.ndarray
    ) -> Resolution:
        """The same grid with the stepper that suits these coefficients, which a fit keeps changing."""
        if self.scheme or resolution.upwind or resolution.stepper in ("ftcs", "exponential"):
            return resolution
        grid = self.grid(resolution.counts)
        frozen = Frozen.at(self.system, self.layout, grid, parameters, start, times, pooled=True)
        return replace(
            resolution, stepper=self._cheapest(resolution, frozen, grid, float(times[-1] - times[0]) or 1.0, len(times))
        )

    def robust(
        self, counts: tuple[int, ...], parameters: np.ndarray, start: np.ndarray, times: np.ndarray
    ) -> Resolution:
        """A rough resolution with no fixed step, for searching over coefficients."""
        # With a looser tolerance, explicit steps amplify undamped waves.
        resolution = self.choose(counts, parameters, start, times, 1e-2 if is_dissipative(self.system) else 5e-4)
        return (
            replace(resolution, stepper="explicit", step=np.inf)
            if resolution.stepper == "ftcs" and not self.scheme
            else resolution
        )

    def _orders(self) -> list[int]:
        return [self.system.order(state.name, axis.name) for state in self.system.states for axis in self.system.axes]

    def _check_scheme(self) -> None:
        if self.scheme not in (None, *SCHEMES):
            raise InputError(f"unknown scheme '{self.scheme}'; choose from {', '.join(SCHEMES)}")
        if self.scheme == "exponential" and not spectral_form(self.system):
            raise InputError(
                "the exponential scheme needs a periodic domain and a constant factor on each field's "
                "highest derivative"
            )
        if self.scheme in ("ftcs", "chebyshev") and not is_dissipative(self.system):
            raise InputError(
                f"the {self.scheme} scheme cannot be stable: no diffusion damps this equation's shortest waves"
            )
        if self.scheme == "explicit" and any(state.algebraic for state in self.system.states):
            raise InputError("a steady equation beside evolving ones needs the implicit scheme")

    def is_smooth(self) -> bool:
        """Whether order 4 is safe: no jumps or fronts, and no flux whose conservation rests on order 2."""
        system, coordinates = as_real(self.system), [axis.symbol for axis in self.system.axes]
        for state in system.states:
            roots = [p for p in state.rate.atoms(sp.Pow) if p.base.has(Jet) and not p.exp.is_integer]
            degenerate = any(map(_vanishes, state.rate.atoms(Diff)))
            # Near the pole of a factor such as 1/r, order 2 still conserves the flux, and order 4 is far off.
            poles = [p for p in state.rate.atoms(sp.Pow) if p.exp.is_negative and p.base in coordinates]
            if self.rough or roots or poles or degenerate or state.rate.has(sp.Piecewise, sp.Max, sp.Min):
                return False
        names = [axis.name for axis in system.axes]
        for condition in system.conditions:
            needs_second_order = condition.kind in ("no flux", "regular") or system.order(
                condition.field, condition.axis
            ) not in (2, 4)
            if needs_second_order and not is_mirror(system, names.index(condition.axis), condition.side):
                return False
        return True

    def _cheapest(self, resolution: Resolution, frozen: Frozen, grid: Grid, horizon: float, frames: int) -> Stepper:
        """Costs are in evaluations of the rate."""
        if any(state.algebraic for state in self.system.states):
            return "implicit"
        if resolution.upwind and frozen.peclet(grid.spacings) > 0.5:
            return "explicit"
        _, damping, frequency = frozen.spectrum(grid.spacings)
        radius = float(np.hypot(damping, frequency).max()) * resolution.accuracy**0.5 / 1.4
        frames = max(frames, int(horizon / resolution.step))
        steps = frames + 2 * resolution.tolerance**-0.25
        reach = (max(self._orders()) + resolution.accuracy - 1) // 2 + resolution.upwind
        states = len(self.system.parts)
        band = states * (reach + 0.5) * grid.size / max(grid.counts) * (1 + any(axis.periodic for axis in grid.axes))
        costs: dict[Stepper, float] = {
            "explicit": 15 * max(steps / 2, frames, radius * horizon / 3),
            "implicit": steps * (40 + 3 * states * (2 * reach + 1) ** len(grid.axes) + 20 * band + band**2),
        }
        slow_calls = sum(len(state.rate.atoms(sp.exp, sp.log, sp.tanh, sp.Pow)) for state in self.system.states)
        if costs["explicit"] * grid.size * states * (1 + 3 * slow_calls) < _TRIFLE:
            return "explicit"
        if is_dissipative(self.system) and frequency.max() < 0.1 * damping.max():
            steps = frames + 4 * resolution.tolerance ** (-1 / 3)
            costs["chebyshev"] = 2.5 * steps * (3 + math.sqrt(2 * radius * horizon / steps))
        return min(costs, key=lambda name: costs[name])


def _vanishes(flux: Diff) -> bool:
    """Whether diffusion stops where the field is zero, as in (u*u_x)_x or (u^2)_xx."""
    inner = flux.args[0]
    for jet in inner.atoms(Jet):
        if len(jet.along) + flux.args[2] == 2 and at_zero(inner.diff(jet), [Jet.of(jet.field)]) == 0:
            return True
    return False
