"""Refines the grid until a tolerance is met, with sturdier schemes for the signals that fail."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pdedsl.data.stream import as_index
from pdedsl.language import limits
from pdedsl.language.family import NO_AXIS
from pdedsl.lowering.stability import is_dissipative
from pdedsl.solve.choice import FALLBACKS, MOST_COUNT, RESOLVED
from pdedsl.solve.convergence import Convergence, difference_of
from pdedsl.solve.pilot import Pilot, Starts
from pdedsl.solve.solution import Resolution, Solution
from pdedsl.solve.space.grid import Grid, Sampling
from pdedsl.solve.stiffness import Frozen
from pdedsl.solve.survey import UNSURVEYED, Survey
from pdedsl.solve.time.job import BLEW_UP, OK, STEP_LIMIT

DEFAULT_TOLERANCE = 1e-4
# By number of axes: where refinement of an undeclared grid begins.
_FIRST_COUNT = {1: 32, 2: 16, 3: 12}
# Nodes times steps for one signal. A shock never meets the tolerance, and its error is reported instead.
_MOST_WORK = 4e7
# The most points at which a declared grid's error is measured.
_PROBES = 20_000


@dataclass(frozen=True)
class Solved:
    solution: Solution
    resolution: Resolution
    # Estimated error of each signal, relative to the spread of its values.
    error: np.ndarray
    # Each resolution that was tried, with the signals that it was tried on and the error that it left in each.
    levels: tuple[tuple[Resolution, np.ndarray, np.ndarray], ...] = ()

    def first_within(self, tolerance: float) -> list[Resolution]:
        """For each signal, the coarsest resolution that meets the tolerance, or else the finest that solved it."""
        chosen, is_settled = np.full(len(self.error), -1), np.zeros(len(self.error), bool)
        for level, (_, signals, errors) in enumerate(self.levels):
            takes = ~is_settled[signals] & (np.isfinite(errors) | (chosen[signals] < 0))
            chosen[signals[takes]] = level
            is_settled[signals] |= errors <= tolerance
        return [self.levels[level][0] for level in chosen]

    def with_rows(self, rows: np.ndarray, other: Solved, taken: np.ndarray) -> Solved:
        """With the signals `rows` replaced where `taken` by those of `other`, which holds these alone. In place."""
        to, found, levels = rows[taken], other.solution, []
        self.solution.values[to], self.solution.status[to] = found.values[taken], found.status[taken]
        self.solution.steps[to], self.error[to] = found.steps[taken], other.error[taken]
        levels += [
            (r, signals[kept], e[kept]) for r, signals, e in self.levels if (kept := ~np.isin(signals, to)).any()
        ]
        levels += [
            (r, rows[signals[kept]], e[kept]) for r, signals, e in other.levels if (kept := taken[signals]).any()
        ]
        return Solved(self.solution, other.resolution if taken.any() else self.resolution, self.error, tuple(levels))


@dataclass(frozen=True)
class _Task:
    parameters: np.ndarray
    starts: Starts
    sampling: Sampling
    tolerance: float
    counts: tuple[int, ...]
    most_steps: int
    effort: float

    def most_work(self, resolution: Resolution) -> float:
        # Along one axis, a shock repays the last doubling least.
        return self.effort * _MOST_WORK / (2 if resolution.upwind and len(resolution.counts) == 1 else 1)

    def of(self, rows: np.ndarray) -> _Task:
        if len(rows) == len(self.parameters):
            return self
        return replace(
            self, parameters=self.parameters[rows], starts=lambda grid, which: self.starts(grid, rows[which])
        )


@dataclass(frozen=True)
class Problem(Pilot):
    def first_counts(self, *at_least: tuple[int, ...]) -> tuple[int, ...]:
        axes = self.system.axes
        first, most = _FIRST_COUNT[len(axes)], MOST_COUNT[len(axes)]
        wanted = np.max([(first,) * len(axes), *filter(None, at_least)], axis=0).tolist()
        if axes[0].name == NO_AXIS:
            # Only the steps err. They are tightened as the nodes are doubled, which shows by how much.
            return (2,)
        return tuple(axis.count or min(n, most // 2) for axis, n in zip(axes, wanted, strict=True))

    def surveyed_counts(self, survey: Survey, at_least: tuple[int, ...] = ()) -> tuple[int, ...]:
        return self.first_counts(at_least, tuple(_rounded(n) for n in survey.adapted.fewest) if survey.adapted else ())

    def finer(self, counts: tuple[int, ...]) -> tuple[int, ...]:
        """The next grid; declared axes stay. Counts go 32, 48, 64, 96, ..., which all transform fast."""
        most, axes = MOST_COUNT[len(counts)], self.system.axes
        return tuple(n if a.count else min(most, _rounded(1.3 * n)) for a, n in zip(axes, counts, strict=True))

    def solve(
        self, parameters: np.ndarray, starts: Starts, sampling: Sampling, tolerance: float = DEFAULT_TOLERANCE,
        counts: tuple[int, ...] = (), most_steps: int = limits.STEPS, survey: Survey = UNSURVEYED,
        effort: float = 1.0,
    ) -> Solved:  # fmt: skip
        """Refines until each signal meets the tolerance. A declared grid stays, and its error is not estimated here.

        A `survey` serves the signals whose spots it was made for. `effort` scales the limit on work.
        """
        task, everyone = (
            _Task(parameters, starts, sampling, tolerance, counts, most_steps, effort),
            np.arange(len(parameters)),
        )
        groups = {(): everyone} if self.grid_is_declared else self.spots(parameters, sampling.times)
        parts = []
        for spots, rows in groups.items():
            own = task.of(rows)
            if survey is UNSURVEYED or (spots and survey.spots != spots):
                survey = self.survey(own.parameters, own.starts, sampling, most_steps, spots or None, counts)
            parts.append((rows, self._by_any_scheme(own, survey)))
        if len(parts) == 1:
            return parts[0][1]
        first = parts[0][1].solution
        arrays = [np.empty((len(everyone), *a.shape[1:]), a.dtype) for a in (first.values, first.status, first.steps)]
        solved = Solved(
            Solution(arrays[0], arrays[1], arrays[2], first.last), parts[0][1].resolution, np.empty(len(everyone))
        )
        for rows, part in parts:
            solved = solved.with_rows(rows, part, np.ones(len(rows), bool))
        return solved

    def _by_any_scheme(self, task: _Task, survey: Survey) -> Solved:
        """Each scheme gets so many steps as a sound solve could need. Only if none does better may one go on."""
        hurried = replace(task, most_steps=min(task.most_steps, self.patience(task.sampling.times)))
        solved = self._refined(task if self.takes_euler_steps else hurried, survey, 0)
        tried = {solved.resolution.method}
        for fallback in range(1, FALLBACKS + 1):
            # Rounding that grows, or wiggles behind a front, keep a scheme of high order from converging.
            is_doubtful = not solved.resolution.upwind and fallback == 1 and self.system.highest_order <= 2
            # Undamped waves that nothing carries along would only fare worse at a lower order.
            is_doubtful &= self._carries or is_dissipative(self.system) or not self.system.is_linear
            wanting = (solved.solution.status != OK) | (is_doubtful & (solved.error > max(task.tolerance, 1e-2)))
            if not wanting.any():
                return solved
            rows = np.flatnonzero(wanting & ~self._is_ill_posed(task, survey))
            method = self.fallback_method(fallback, solved.resolution)
            if len(rows) and method and method not in tried:
                tried.add(method)
                other = self._refined(hurried.of(rows), survey, fallback)
                has_failed = solved.solution.status[rows] != OK
                is_better = (other.solution.status == OK) & (has_failed | (other.error < solved.error[rows]))
                # Where one scheme ran out of steps, another may have followed the solution until it blew up.
                is_better |= (solved.solution.status[rows] == STEP_LIMIT) & (fallback == FALLBACKS)
                solved = solved.with_rows(rows, other, is_better)
        rows = np.flatnonzero(solved.solution.status == STEP_LIMIT)
        if len(rows) and hurried.most_steps < task.most_steps and not self.takes_euler_steps:
            solved = solved.with_rows(rows, self._refined(task.of(rows), survey, 0), np.ones(len(rows), bool))
        return solved

    def _refined(self, task: _Task, survey: Survey, fallback: int) -> Solved:
        pending, counts = np.arange(len(task.parameters)), self.surveyed_counts(survey, task.counts)
        allowed = task.tolerance * (1 if self.finer(counts) == counts else 3)
        resolution, best = self._attempt(task, pending, counts, allowed, survey, fallback)
        convergence = Convergence(len(pending))
        refines_step = resolution.stepper == "ftcs" and not self.step
        failures, levels = (best.status != OK) * 1, [(resolution, pending, np.full(len(pending), np.inf))]
        pending, is_high_order = pending[best.status != STEP_LIMIT], self.system.highest_order > 2
        while len(pending) and (self.finer(counts) != counts or (refines_step and len(levels) < 9)):
            is_spectral = resolution.stepper == "exponential"
            error, order = (np.median(array[pending]) for array in (convergence.error, convergence.order))
            finer = self._next_counts(task, counts, resolution, error, order, best, pending)
            ratio, counts = 2.0 if refines_step else float(max(np.divide(finer, counts))), finer
            expected = np.nan_to_num(max(error / ratio**resolution.accuracy, task.tolerance), nan=allowed)
            # Where the grid's error turns out large, the steps need not be far better than it.
            is_loosened = len(levels) == 2 and expected > 2 * task.tolerance and not (refines_step or is_spectral)
            tighter = min(allowed / (2 if refines_step else _tightening(resolution, ratio, order)), expected)
            allowed = min(expected / 2, 3e-3) if is_loosened else max(tighter, task.tolerance / 1000)
            resolution, fine = self._attempt(task, pending, counts, allowed, survey, fallback)
            # A grid that is too much for the stepper leaves a signal with the last one, whose error is known.
            if (keeps := (fine.status == STEP_LIMIT) & np.isfinite(convergence.error[pending])).any():
                fine = Solution(*(array[~keeps] for array in vars(fine).values()))
                if not len(pending := pending[~keeps]):
                    resolution = levels[-1][0]
                    break
            difference = difference_of(self.system, task.sampling, fine.values, best.values[as_index(pending)])
            if refines_step:
                convergence.error[pending], coarser = difference, 2 * difference
            else:
                coarser = convergence.add(pending, difference, ratio, resolution.method[1], resolution.upwind)
            _, before, errors = levels[-1]
            errors[np.isin(before, pending)] = np.where(best.status[pending] == OK, np.fmin(coarser, 1e9), np.inf)
            errors = convergence.error[pending]
            levels.append((resolution, pending, np.where(fine.status == OK, np.fmin(errors, 1e9), np.inf)))
            best.values[pending], best.status[pending], best.steps[pending] = fine.values, fine.status, fine.steps
            # An unresolved front can blow up on a coarse grid, but a real blow-up does so on every one.
            if (fine.status != OK).any() and self._resolves_flow(task, pending, resolution, survey):
                failures[pending] += fine.status != OK
            is_hopeless = failures[pending] > (4 if is_spectral or is_high_order else 2)
            is_hopeless = (is_hopeless & (fine.status != OK)) | (fine.status == STEP_LIMIT)
            # Behind a front, a grid that is not twice as fine would gain too little for its cost.
            worthwhile = self.finer(self.finer(counts)) if resolution.upwind else self.finer(counts)
            is_affordable = self._work(fine.steps, resolution, worthwhile) < task.most_work(resolution)
            # A kink or a jump converges so slowly that a small error is as good as it gets.
            has_stalled = (errors < 3e-3) & (convergence.order[pending] < 1) & (len(levels) > 4 + 4 * is_spectral)
            is_met = (errors <= task.tolerance) & (not is_loosened or self.finer(counts) == counts)
            is_done = is_met | is_hopeless | has_stalled | (~is_affordable & np.isfinite(errors))
            pending = pending[~is_done]
        return Solved(best, resolution, convergence.error, tuple(levels))

    def _resolves_flow(self, task: _Task, which: np.ndarray, resolution: Resolution, survey: Survey) -> bool:
        """Centred differences may fail until the cell Péclet number is under 2, which is no sign of a blow-up."""
        grid = self.grid(resolution.counts, resolution.gradings)
        frozen = self.frozen(grid, task.parameters[which], task.starts(grid, which), task.sampling.times, survey)
        return resolution.upwind or resolution.stepper == "exponential" or frozen.peclet(grid.spacings) <= RESOLVED

    def _next_counts(
        self,
        task: _Task,
        counts: tuple[int, ...],
        last: Resolution,
        error: float,
        order: float,
        so_far: Solution,
        which: np.ndarray,
    ) -> tuple[int, ...]:
        """As far ahead as the error calls for, or a step further after a failure."""
        finer, has_failed = self.finer(counts), (so_far.status[which] != OK).all()
        # Once the error falls as the scheme's order says it should, the grid that will do can be foreseen.
        is_foreseen = not last.upwind and order >= last.accuracy - 0.25
        for _ in range(1 if has_failed or last.method[1] in (0, 4) else 4 if is_foreseen else 2):
            ratio, further = max(np.divide(finer, counts)), self.finer(finer)
            # Until the grid resolves a smooth solution, the order that it shows says little.
            fall = ratio ** (8 if last.stepper == "exponential" else order if last.upwind else last.accuracy)
            if (error > fall * task.tolerance or has_failed) and self._work(
                so_far.steps[which], last, further
            ).max() < task.most_work(last):
                finer = further
        return finer

    def _work(self, steps: np.ndarray, last: Resolution, finer: tuple[int, ...]) -> np.ndarray:
        """Of a solve on the finer grid, in node updates of the usual cost."""
        nanoseconds = 150.0 * self.slow_calls
        if last.is_banded:
            nanoseconds += (len(self.system.parts) * math.prod(finer) / max(finer) * last.accuracy / 2) ** 2 / 3
        growth = max(np.divide(finer, last.counts)) ** (2 if last.stepper == "chebyshev" and any(last.gradings) else 1)
        return steps * growth * math.prod(finer) * max(1, nanoseconds / 150)

    def _attempt(
        self, task: _Task, which: np.ndarray, counts: tuple[int, ...], tolerance: float, survey: Survey, fallback: int
    ) -> tuple[Resolution, Solution]:
        grid, times = self.grid(counts, survey.gradings), task.sampling.times
        start, parameters = task.starts(grid, which), task.parameters[which]
        resolution = self.choose(counts, parameters, start, times, tolerance, survey, fallback)
        # A wave must cross its cells, and a declared step be kept, however many steps that takes.
        due = 20 * (times[-1] - times[0]) * (1 / resolution.step + self.frequency(resolution, parameters, start, times))
        most_steps = int(min(limits.STEPS, task.most_steps + due * (task.most_steps == self.patience(times))))
        solution = self.solver(resolution).run(parameters, start, task.sampling, most_steps=most_steps)
        # A coarse grid or an implicit step can pass over the growth of an ill-posed problem, and look smooth.
        if (bad := self._amplifies(parameters, start, grid, times)).any():
            solution.status[bad], solution.values[bad] = BLEW_UP, np.nan
        return resolution, solution

    def _amplifies(self, parameters: np.ndarray, start: np.ndarray, grid: Grid, times: np.ndarray) -> np.ndarray:
        frozen = partial(Frozen.at, self.system, self.layout, grid, parameters, start, times, least_order=2)
        if len(self.system.states) == 1 and frozen(pooled=True).ill_posed(anywhere=True).any():
            return frozen().ill_posed()
        return np.zeros(len(parameters), bool)

    def _is_ill_posed(self, task: _Task, survey: Survey) -> np.ndarray:
        grid = self.grid(self.surveyed_counts(survey, task.counts), survey.gradings)
        start = task.starts(grid, np.arange(len(task.parameters)))
        return self._amplifies(task.parameters, start, grid, task.sampling.times)

    def neighbouring(self, resolution: Resolution) -> tuple[Resolution, float]:
        """A resolution to compare with, and the factor that turns their difference into the first one's error."""
        ratio = 1.5 if math.prod(resolution.counts) <= 4096 else 0.5
        axes = zip(self.system.axes, resolution.counts, strict=True)
        counts = tuple(n if a.count and not self.grid_is_declared else max(8, round(ratio * n)) for a, n in axes)
        step = resolution.step / ratio ** (2 if resolution.stepper == "ftcs" else 1)
        other = replace(resolution, counts=counts, step=step, tolerance=resolution.tolerance / ratio**2)
        order = 1 if resolution.upwind else resolution.accuracy
        return other, 1.0 if resolution.stepper == "exponential" else 1 / abs(1 - ratio**-order)

    def grid_error(
        self, resolution: Resolution, parameters: np.ndarray, starts: Starts, sampling: Sampling, values: np.ndarray
    ) -> float:
        """The error of a declared grid and step: the largest among the first few signals, which gave `values`."""
        which = np.arange(min(8, len(parameters)))
        if sampling.frame is None and len(sampling.points) > _PROBES:
            some = np.sort(np.random.default_rng(0).choice(len(sampling.points), _PROBES, replace=False))
            values = values[: len(which)].reshape(len(which), -1, len(sampling.times), len(sampling.points))[..., some]
            values, sampling = values.reshape(*values.shape[:2], -1), Sampling(sampling.times, sampling.points[some])
        values, (other, factor) = values[: len(which)], self.neighbouring(resolution)
        found, solver = np.full(values.shape, np.nan), self.solver(other)
        if not self._passes_over_spots(resolution, parameters[which], sampling.times):
            found = solver.run(parameters[which], starts(solver.grid, which), sampling).values
        if np.isnan(found[:, 0, 0]).all() and np.isfinite(values[:, 0, 0]).any():
            axes = tuple(replace(axis, count=None) for axis in self.system.axes)
            free = replace(self, system=replace(self.system, axes=axes), step=None, scheme=None)
            found, factor = free.solve(parameters[which], starts, sampling, 1e-2, effort=0.1).solution.values, 1.0
        better, worse = (found, values) if factor == 1 else (values, found)
        difference = difference_of(self.system, sampling, better, worse)
        return factor * float(np.nanmax(difference)) if np.isfinite(difference).any() else math.nan

    def _passes_over_spots(self, resolution: Resolution, parameters: np.ndarray, times: np.ndarray) -> bool:
        """If so, a somewhat finer grid would too, and agree with it."""
        spacings = self.grid(resolution.counts).spacings
        along = (pair for spots in self.spots(parameters, times) for pair in zip(spots, spacings, strict=True))
        return any(spot.length < spacing / 2 for spots, spacing in along for spot in spots)


def _tightening(resolution: Resolution, ratio: float, order: float) -> float:
    """The steps' error must shrink faster than the grid's, or no comparison of grids would see it."""
    if resolution.upwind and order < 1.5:
        return ratio ** (order + 0.25)
    # Where a smooth solution converges slowly, the steps are the likely cause.
    return max(min(ratio, 3) ** min(3, resolution.method[1] or 3), 10 * (resolution.accuracy == 4 and order < 1.5))


def _rounded(count: float) -> int:
    """Up to a power of two, or one and a half times one."""
    power = 2 ** math.floor(math.log2(max(count, 2)))
    return next(n for n in (power, 3 * power // 2, 2 * power) if n >= count)
