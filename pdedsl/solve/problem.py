"""Refines the grid until a tolerance is met, and estimates the error that is left."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pdedsl.language import limits
from pdedsl.solve.choice import MOST_COUNT, Chooser
from pdedsl.solve.grid import Grid, Sampling
from pdedsl.solve.solution import Resolution, Solution
from pdedsl.solve.steppers.job import BLEW_UP, OK
from pdedsl.solve.stiffness import Frozen

DEFAULT_TOLERANCE = 1e-4
# By number of axes: where refinement of an undeclared grid begins.
_FIRST_COUNT = {1: 32, 2: 16, 3: 12}
# Nodes times steps for one signal. A shock never meets the tolerance, and its error is reported instead.
_MOST_WORK = 2e7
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
class Problem(Chooser):
    def first_counts(self, at_least: tuple[int, ...] = ()) -> tuple[int, ...]:
        axes = self.system.axes
        first, most = _FIRST_COUNT[len(axes)], MOST_COUNT[len(axes)]
        return tuple(
            a.count or min(max(first, n), most // 2) for a, n in zip(axes, at_least or [0] * len(axes), strict=True)
        )

    def finer(self, counts: tuple[int, ...]) -> tuple[int, ...]:
        """The next grid; declared axes stay. Counts go 32, 48, 64, 96, ..., which all transform fast."""
        most = MOST_COUNT[len(counts)]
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


def relative_difference(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each signal, the largest over its states of the RMS difference over the spread of the values."""
    spread = np.maximum(values.std(axis=2), 1e-6 * abs(values[:, :, :1]).max(axis=2))
    spread = np.maximum(spread, 1e-6 * spread.max(axis=1, keepdims=True)) + 1e-300
    difference = values - other
    return (np.sqrt(np.einsum("ijk,ijk->ij", difference, difference) / values.shape[2]) / spread).max(axis=1)


def _next_count(count: int) -> int:
    power = 2 ** math.floor(math.log2(count))
    return next(n for n in (3 * power // 2, 2 * power, 3 * power) if n >= 1.3 * count)
