"""Chooses scheme, grid and step from the symbolic form and a tolerance, and estimates the error."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import cast, get_args

import numpy as np
import sympy as sp

from pdedsl.errors import InputError
from pdedsl.language import limits
from pdedsl.language.calculus import Diff, Jet
from pdedsl.lowering.closures import is_mirror
from pdedsl.lowering.spectral import spectral_form
from pdedsl.lowering.stability import is_dissipative
from pdedsl.lowering.system import System, as_real
from pdedsl.solve.devices import CPU, Placement
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.grid import Grid, Sampling
from pdedsl.solve.parameters import Layout
from pdedsl.solve.solution import Resolution, Solution, Stepper
from pdedsl.solve.steppers.job import BLEW_UP, OK
from pdedsl.solve.stiffness import Frozen

DEFAULT_TOLERANCE = 1e-4
SCHEMES = (*get_args(Stepper), "upwind")
# By number of axes: where refinement of an undeclared grid begins and ends.
_FIRST_COUNT = {1: 32, 2: 16, 3: 12}
_MOST_COUNT = {1: 8192, 2: 256, 3: 64}
# Nodes times steps for one signal. A shock never meets the tolerance, and its error is reported instead.
_MOST_WORK = 2e7
# Work under this takes a millisecond, which no other stepper's compilation would repay.
_TRIFLE = 3e6
# The most points at which a declared grid's error is measured.
_PROBES = 20_000

# Starts on a grid, as (signal, real state, *grid), for the chosen signals.
Starts = Callable[[Grid, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Solved:
    solution: Solution
    resolution: Resolution
    # Estimated error of each signal, relative to the spread of its values.
    error: np.ndarray
    # Each resolution that was tried, with the error that it left in each signal; infinite where it was not tried.
    levels: tuple[tuple[Resolution, np.ndarray], ...] = ()

    def first_within(self, tolerance: float) -> list[Resolution]:
        """For each signal, the coarsest resolution that meets the tolerance, or else the finest that it was solved
        at.
        """
        errors = np.array([errors for _, errors in self.levels])
        finest = len(errors) - 1 - np.isfinite(errors)[::-1].argmax(axis=0)
        chosen = np.where(
            (errors <= tolerance).any(axis=0),
            (errors <= tolerance).argmax(axis=0),
            finest * np.isfinite(errors).any(axis=0),
        )
        return [self.levels[level][0] for level in chosen]


@dataclass(frozen=True)
class Problem:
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

    def first_counts(self, at_least: tuple[int, ...] = ()) -> tuple[int, ...]:
        axes = self.system.axes
        first, most = _FIRST_COUNT[len(axes)], _MOST_COUNT[len(axes)]
        return tuple(
            a.count or min(max(first, n), most // 2) for a, n in zip(axes, at_least or [0] * len(axes), strict=True)
        )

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
            h * n / (a.count or _MOST_COUNT[len(counts)] // 2)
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
        resolution = self.choose(counts, parameters, start, times, 1e-2)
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

    def finer(self, counts: tuple[int, ...]) -> tuple[int, ...]:
        """The next grid; declared axes stay. Counts go 32, 48, 64, 96, ..., which all transform fast."""
        most = _MOST_COUNT[len(counts)]
        return tuple(n if a.count else min(most, _next_count(n)) for a, n in zip(self.system.axes, counts, strict=True))

    def solve(
        self, parameters: np.ndarray, starts: Starts, sampling: Sampling, tolerance: float = DEFAULT_TOLERANCE,
        counts: tuple[int, ...] = (), most_steps: int = limits.STEPS,
    ) -> Solved:  # fmt: skip
        """Refines until each signal meets the tolerance. A declared grid stays, and its error is not estimated here."""
        pending, counts = np.arange(len(parameters)), self.first_counts(counts)
        resolution, best = self._attempt(counts, parameters, starts, pending, sampling, tolerance, most_steps)
        error, fields = np.full(len(pending), np.nan), self.system.field_parts
        refines_step = resolution.stepper == "ftcs" and not self.step
        level, failures, levels = 0, np.zeros(len(pending), int), [(resolution, np.full(len(pending), np.inf))]
        while len(pending) and (self.finer(counts) != counts or (refines_step and level < 8)):
            ratio = max(np.divide(self.finer(counts), counts))
            counts, level = self.finer(counts), level + 1
            # The time error must shrink too, or the comparison would not see it.
            tighter = tolerance * (0.5**level if refines_step else max(0.7**level, 0.2))
            resolution, fine = self._attempt(counts, parameters, starts, pending, sampling, tighter, most_steps)
            gain = (
                1.0 if refines_step or resolution.stepper == "exponential" else ratio ** (resolution.accuracy - 0.5) - 1
            )
            error[pending] = relative_difference(fine.values[:, fields], best.values[pending][:, fields]) / gain
            levels.append((resolution, np.full(len(error), np.inf)))
            levels[-1][1][pending] = np.nan_to_num(error[pending], nan=np.inf)
            levels[-2][1][pending] = levels[-1][1][pending] * (1 + gain)
            best.values[pending], best.status[pending], best.steps[pending] = fine.values, fine.status, fine.steps
            # An unresolved front can blow up on a coarse grid, but a real blow-up does so on every one.
            failures[pending] += fine.status != OK
            affordable = fine.steps * math.prod(counts) < _MOST_WORK
            # A kink or a jump converges so slowly that a small error is as good as it gets.
            stalled = (error[pending] < 3e-3) & (2.5 * error[pending] > levels[max(0, level - 2)][1][pending])
            affordable &= ~stalled | (level < 4)
            pending = pending[~(error[pending] <= tolerance) & (failures[pending] < 8) & affordable]
        return Solved(best, resolution, error, tuple(levels))

    def _attempt(
        self, counts: tuple[int, ...], parameters: np.ndarray, starts: Starts, which: np.ndarray, sampling: Sampling,
        tolerance: float, most_steps: int,
    ) -> tuple[Resolution, Solution]:  # fmt: skip
        grid = self.grid(counts)
        start, parameters = starts(grid, which), parameters[which]
        resolution = self.choose(counts, parameters, start, sampling.times, tolerance)
        solution = self.solver(resolution).run(parameters, start, sampling, most_steps=most_steps)
        # A coarse grid or an implicit step can pass over the growth of an ill-posed problem, and look smooth.
        frozen = partial(Frozen.at, self.system, self.layout, grid, parameters, start, sampling.times, least_order=2)
        if len(self.system.states) == 1 and frozen(pooled=True).ill_posed(anywhere=True).any():
            bad = frozen().ill_posed()
            solution.status[bad], solution.values[bad] = BLEW_UP, np.nan
        return resolution, solution

    def neighbouring(self, resolution: Resolution) -> tuple[Resolution, float]:
        """A resolution to compare with, and the factor that turns their difference into the first one's error."""
        ratio = 1.5 if math.prod(resolution.counts) <= 4096 else 0.5
        axes = zip(self.system.axes, resolution.counts, strict=True)
        counts = tuple(n if a.count and not self.grid_is_declared else max(8, round(ratio * n)) for a, n in axes)
        step = resolution.step / ratio ** (2 if resolution.stepper == "ftcs" else 1)
        other = replace(resolution, counts=counts, step=step, tolerance=resolution.tolerance / ratio**2)
        return other, 1.0 if resolution.stepper == "exponential" else 1 / abs(1 - ratio**-resolution.accuracy)

    def grid_error(
        self, resolution: Resolution, parameters: np.ndarray, starts: Starts, sampling: Sampling, values: np.ndarray
    ) -> float:
        """The error of a declared grid and step: the largest among the first few signals, which gave `values`."""
        which, fields = np.arange(min(8, len(parameters))), self.system.field_parts
        other, factor = self.neighbouring(resolution)
        solver = self.solver(other)
        if sampling.frame is None and len(sampling.points) > _PROBES:
            some = np.sort(np.random.default_rng(0).choice(len(sampling.points), _PROBES, replace=False))
            values = values[: len(which)].reshape(len(which), -1, len(sampling.times), len(sampling.points))[..., some]
            values, sampling = values.reshape(*values.shape[:2], -1), Sampling(sampling.times, sampling.points[some])
        found = solver.run(parameters[which], starts(solver.grid, which), sampling).values
        difference = relative_difference(values[: len(which), fields], found[:, fields])
        return factor * float(np.max(difference, initial=0, where=np.isfinite(difference)))


_grid = lru_cache(maxsize=64)(Grid)


def relative_difference(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each signal, the largest over its states of the RMS difference over the spread of the values."""
    spread = np.maximum(values.std(axis=2), 1e-6 * abs(values[:, :, :1]).max(axis=2))
    spread = np.maximum(spread, 1e-6 * spread.max(axis=1, keepdims=True)) + 1e-300
    difference = values - other
    return (np.sqrt(np.einsum("ijk,ijk->ij", difference, difference) / values.shape[2]) / spread).max(axis=1)


def _next_count(count: int) -> int:
    power = 2 ** math.floor(math.log2(count))
    return next(n for n in (3 * power // 2, 2 * power, 3 * power) if n >= 1.3 * count)


def _vanishes(flux: Diff) -> bool:
    """Whether diffusion stops where the field is zero, as in (u*u_x)_x or (u^2)_xx."""
    inner = flux.args[0]
    for jet in inner.atoms(Jet):
        if len(jet.along) + flux.args[2] == 2 and inner.diff(jet).xreplace({Jet.of(jet.field): sp.S.Zero}) == 0:
            return True
    return False
