"""The forward model of a time-dependent family. Its derivatives come from solves that share their steps."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdedsl.data.stream import as_index
from pdedsl.estimate.model.forward import Forward, Linearised, OutOfWork, batches
from pdedsl.estimate.model.fronts import front_variance
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.model.maps import Effects
from pdedsl.language import limits
from pdedsl.lowering.stability import is_dissipative
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.backends.threads import for_each
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.pilot import Starts
from pdedsl.solve.problem import DEFAULT_TOLERANCE, Solved
from pdedsl.solve.solution import ALONE, Group, Resolution, Solution
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.sweeps.trajectory import TapedSolver, Trajectory
from pdedsl.solve.time.job import CHANGES, OK, SPREAD, STEP_LIMIT

# The Jacobian only steers, so it may come from a cheaper solve than the prediction does.
_JACOBIAN_TOLERANCE = 3e-3
# The steps after which a solve on the rough grid is given up, beside three for each frame.
_ROUGH_STEPS = 3000
_MAP_STEPS = 1e-5
# Nodes times steps of one solve for a derivative, beyond which an error of this share of the spread will do.
_JACOBIAN_WORK, _LOOSEST = 5e5, 0.1


class Stepping(Forward):
    """`fine` and `coarse` hold each signal's resolution for predictions and for derivatives."""

    def __init__(self, latents: Latents) -> None:
        super().__init__(latents)
        self.fine, self.coarse = np.empty((2, len(self.experiment)), object)
        self._chosen_at = np.full(latents.first.shape, np.nan)
        self._solvers: dict[Resolution, FiniteSolver] = {}
        self._taped: dict[Resolution, TapedSolver] = {}
        self._stiffening: set[Resolution] = set()
        # A trial diffusivity that all but vanishes makes the solver crawl, where a sound one takes few steps.
        patience = _ROUGH_STEPS if self.experiment.problem.scheme != self.experiment.scheme else 200_000
        self.most_steps = self._patience = patience + 20 * len(self.experiment.sampling.times)

    @property
    def has_shocks(self) -> bool:
        return self.experiment.problem.has_shocks and not self.experiment.problem.grid_is_declared

    @property
    def _fewest_nodes(self) -> tuple[int, ...]:
        """Enough to hold the start's modes and the maps."""
        axes = len(self.experiment.system.axes)
        starts = [start for _, start in self.latents.starts if start.counts]
        # Modes need some room, but a map's shortest waves are mostly noise.
        counts = [np.divide(start.counts, 16 if start.map else 12 if axes == 1 else 14) for start in starts]
        return tuple(16 * math.ceil(count) for count in np.max([self.experiment.map_cells / 16, *counts], axis=0))

    def _starts(self, unknowns: np.ndarray, which: np.ndarray) -> Starts:
        return lambda grid, rows: self.latents.on_grid(unknowns[rows], which[rows], grid)

    def converge(
        self,
        unknowns: np.ndarray,
        which: np.ndarray,
        tolerance: float,
        sampling: Sampling | None = None,
        effort: float = 1.0,
    ) -> Solved:
        """Solves on ever finer grids, up to the tolerance."""
        return self.experiment.problem.solve(
            self.latents.parameters(unknowns, which),
            self._starts(unknowns, which),
            sampling or self.experiment.sampling,
            tolerance,
            self._fewest_nodes,
            self._patience,
            effort=effort,
        )

    def use_rough_grid(self, unknowns: np.ndarray, which: np.ndarray) -> None:
        problem, sampling = self.experiment.problem, self.experiment.sampling
        parameters = self.latents.parameters(unknowns[:1], which[:1])
        # The grid must suit values that are decades apart, so it follows the formulas and the sensors, not one solve.
        survey = problem.outline(parameters, sampling, with_layers=bool(problem.system.watched))
        # A trial function of a field may all but vanish at a front, where a scheme of high order would undershoot.
        arguments = {argument for unknown in self.experiment.heads.unknowns for argument in unknown.arguments}
        survey = replace(survey, is_fragile=bool(arguments & set(self.experiment.family.field_names)))
        has_maps = bool(self.latents.span and self.latents.span.directions.size)
        counts = problem.surveyed_counts(
            survey, self._fewest_nodes if len(problem.system.axes) == 1 or has_maps else ()
        )
        counts = problem.finer(problem.finer(counts)) if len(counts) == 1 and not has_maps else counts

        def robust(counts: tuple[int, ...]) -> Resolution:
            start = self.latents.on_grid(unknowns[:1], which[:1], problem.grid(counts, survey.gradings))
            return problem.robust(counts, parameters, start, sampling.times, survey)

        resolution = robust(counts)
        if resolution.upwind and len(counts) == 1 and any(survey.gradings):
            # Few of a graded grid's nodes lie among the sensors, and their smearing would pass for the diffusion.
            resolution = robust((4 * counts[0],))
        # The steps of maps gain little each, and rounding must not hide that.
        resolution = replace(resolution, tolerance=min(resolution.tolerance, _MAP_STEPS)) if has_maps else resolution
        self.fine[which], self.coarse[which], self._chosen_at[which] = resolution, resolution, np.nan
        # A scheme that the user chose may need far more steps than the one that suits the equation.
        self.most_steps = _ROUGH_STEPS * (10 if self.experiment.scheme else 1) + 3 * len(sampling.times)

    def use_grid_for(self, unknowns: np.ndarray, which: np.ndarray, tolerance: float, is_final: bool) -> None:
        problem, sampling = self.experiment.problem, self.experiment.sampling
        loose = _JACOBIAN_TOLERANCE / (5 if self.experiment.is_clean else 1)
        fine: Sequence[Resolution]
        if problem.grid_is_declared and (problem.step or problem.scheme != "ftcs"):
            grid, parameters = problem.grid(problem.first_counts()), self.latents.parameters(unknowns, which)
            survey = problem.survey(parameters, self._starts(unknowns, which), sampling, self._patience)
            start = self.latents.on_grid(unknowns, which, grid)
            fine = [problem.choose(grid.counts, parameters, start, sampling.times, tolerance, survey)] * len(which)
            coarse, self.most_steps = fine, self._patience
        else:
            # No grid resolves a shock, and a fit repeats its solves many times.
            solved = self.converge(
                unknowns, which, tolerance, effort=0.5 if is_final and problem.system.highest_order > 1 else 0.05
            )
            fine, coarse = solved.first_within(tolerance), _for_derivatives(solved, max(loose, tolerance))
            # The steps are those of the finest grid, and a coarser one may take far more of a cheaper kind.
            is_mixed = any(own.stepper != solved.resolution.stepper for own in {*fine, *coarse})
            steps = solved.solution.steps.max(initial=0, where=solved.solution.status == OK)
            needed = (2000 + 20 * int(steps)) * (10 if is_mixed else 1)
            self.most_steps = max(needed, self.most_steps) if len(which) < len(self.fine) else needed
        loosened = {own: replace(own, tolerance=max(own.tolerance, loose / 100)) for own in set(coarse)}
        self.fine[which], self.coarse[which], self._chosen_at[which] = fine, [loosened[c] for c in coarse], unknowns

    def has_outgrown_grid(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        chosen_at, problem = self._chosen_at[which], self.experiment.problem
        if problem.grid_is_declared:
            return np.isnan(chosen_at).any(axis=1)
        outgrown = self.experiment.heads.are_unlike(chosen_at, unknowns) | np.isnan(chosen_at).any(axis=1)
        # Upwinding may have been chosen for a guess with less diffusion, and a narrow source may have left its cells.
        is_near = ~self.experiment.heads.are_unlike(chosen_at, unknowns, 1.05)
        for row in np.flatnonzero(~outgrown):
            resolution = self.fine[which[row]]
            if resolution.upwind and not is_near[row]:
                outgrown[row] = True
            elif any(resolution.gradings):
                outgrown[row] = self._spots_moved(chosen_at[row], unknowns[row], which[row])
        return outgrown

    def _spots_moved(self, before: np.ndarray, now: np.ndarray, signal: int) -> bool:
        rows = [self.latents.parameters(unknowns[None], np.array([signal])) for unknowns in (before, now)]
        old, new = (next(iter(self.experiment.problem.spots(row, self.experiment.sampling.times))) for row in rows)
        return any(
            all(abs(spot.place - other.place) > spot.length for other in laid)
            for laid, spots in zip(old, new, strict=True)
            for spot in spots
        )

    def sharpen(self, which: np.ndarray) -> np.ndarray:
        is_cheaper = self.coarse[which] != self.fine[which]
        self.coarse[which] = self.fine[which]
        return np.asarray(is_cheaper, bool)

    def rounding(self, which: np.ndarray) -> np.ndarray:
        return np.array([1e-8 if own.stepper == "ftcs" else 3 * own.tolerance for own in self.fine[which]])

    def _solve(
        self, unknowns: np.ndarray, which: np.ndarray, resolutions: np.ndarray, sampling: Sampling, group: Group = ALONE
    ) -> np.ndarray:
        """(row or group, real state, sample). `resolutions` has one for each signal."""
        problem, signals, parts = self.experiment.problem, np.unique(which), []
        # Resolutions are told apart by identity first, since comparing one with each signal's takes long.
        kinds: dict[int, tuple[Resolution, list[int]]] = {}
        for signal, resolution in zip(signals.tolist(), resolutions[signals], strict=True):
            kinds.setdefault(id(resolution), (resolution, []))[1].append(signal)
        owners: dict[Resolution, list[int]] = {}
        for resolution, members in kinds.values():
            owners.setdefault(resolution, []).extend(members)
        for resolution, members in owners.items():
            rows = np.arange(len(which)) if len(owners) == 1 else np.flatnonzero(np.isin(which, members))
            own = (unknowns[as_index(rows)], which[rows])
            parameters = self.latents.parameters(*own)
            start = self.latents.on_grid(*own, problem.grid(resolution.counts, resolution.gradings))
            solution = self._run(resolution, parameters, start, sampling, group.of(rows))
            parts.append((rows[:: group.size] // group.size, solution.values))
        if len(parts) == 1:
            return parts[0][1]
        values = np.empty((len(which) // group.size, *parts[0][1].shape[1:]))
        for rows, found in parts:
            values[rows] = found
        return values

    def _run(
        self, resolution: Resolution, parameters: np.ndarray, start: np.ndarray, sampling: Sampling, group: Group
    ) -> Solution:
        """With the stepper that suits these values."""
        problem, leaders = self.experiment.problem, slice(None, None, group.size)
        suited = problem.restep(resolution, parameters[leaders], start[leaders], sampling.times)
        if self.latents.span and self.experiment.keeps_waves and not problem.system.is_constrained:
            # The changes of a map are rougher than the solution that chooses the steps.
            suited = problem.differentiable(suited, parameters[leaders], start[leaders], sampling.times)
        may_iterate = len(resolution.counts) == 1 and not problem.scheme and is_dissipative(problem.system)
        stiff = (
            replace(resolution, stepper="implicit")
            if resolution.stepper == "explicit" and may_iterate and not resolution.upwind
            else resolution
        )
        # The stiffness at the start can mislead, as that of a dry medium does.
        for tried in dict.fromkeys(
            [stiff if suited.stepper == "explicit" and resolution in self._stiffening else suited, stiff]
        ):
            solver = self._solvers.get(tried) or self._solvers.setdefault(tried, problem.solver(tried))
            has_second = tried.stepper == "explicit" and tried != stiff
            most_steps = (
                min(self.most_steps, _ROUGH_STEPS + 20 * len(sampling.times)) if has_second else self.most_steps
            )
            solution = solver.run(parameters, start, sampling, group, most_steps)
            self.work += solution.steps.sum() * start[0].size * (1 if tried.stepper in ("ftcs", "explicit") else 5)
            if self.work > self.most_work:
                raise OutOfWork
            if not has_second or (solution.status != STEP_LIMIT).all():
                break
            self._stiffening.add(resolution)
        return solution

    def _observed(self, values: np.ndarray) -> np.ndarray:
        return values[:, as_index(np.array(self.experiment.observed))]

    def predict(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self._observed(self._solve(unknowns, which, self.fine, self.experiment.sampling))

    def grid_error(self, unknowns: np.ndarray, which: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        problem, others, factors = self.experiment.problem, self.fine.copy(), np.zeros(len(which))
        if problem.grid_is_declared:
            return np.zeros_like(predicted)
        neighbours = {own: problem.neighbouring(own) for own in set(self.fine[which])}
        for row, signal in enumerate(which):
            others[signal], factors[row] = neighbours[self.fine[signal]]
        found = self._observed(self._solve(unknowns, which, others, self.experiment.sampling))
        return factors[:, None, None] * (predicted - found)

    def doubt(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray | None:
        # With diffusion a front has a width, which a fit may be after; a grid that cannot resolve it must say so.
        upwinded = {own for own in self.fine[which] if own.upwind} if self.has_shocks else set()
        variance = np.zeros((len(which), *self.experiment.values.shape[1:])) if upwinded else None
        for resolution in upwinded:
            rows = np.flatnonzero([own == resolution for own in self.fine[which]])

            def read(sampling: Sampling, rows: np.ndarray = rows) -> np.ndarray:
                return self._observed(self._solve(unknowns[rows], which[rows], self.fine, sampling))

            grid = self.experiment.problem.grid(resolution.counts, resolution.gradings)
            variance[rows] = front_variance(read, grid, self.experiment.sampling)  # type: ignore[index]
        return variance

    def jvp(self, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray) -> np.ndarray:
        sampling = self.experiment.sampling
        found = self._effects(unknowns, which, moves, factors, sampling, CHANGES)
        failed = np.isnan(found[:, :, 0, 0]).any(axis=1)
        failed[failed] = self.sharpen(which[failed])
        if failed.any():
            found[failed] = self._effects(
                unknowns[failed], which[failed], moves[failed], factors[failed], sampling, CHANGES, found.shape[1]
            )
        found = found.reshape(*found.shape[:3], sampling.size, -1).transpose(0, 2, 3, 1, 4)
        return self._observed(found.reshape(*found.shape[:3], -1)[..., : moves.shape[1]])

    def linearised(self, unknowns: np.ndarray, signal: int) -> Linearised:
        assert self.latents.span
        experiment, span, own = self.experiment, self.latents.span, (unknowns[None], np.array([signal]))
        problem, sampling, resolution, observed = (
            experiment.problem,
            experiment.sampling,
            self.coarse[signal],
            experiment.observed,
        )
        grid, slices = problem.grid(resolution.counts, resolution.gradings), problem.layout.slices
        parameters, start = self.latents.parameters(*own), self.latents.on_grid(*own, grid)
        resolution = problem.differentiable(
            problem.restep(resolution, parameters, start, sampling.times), parameters, start, sampling.times
        )
        solver = self._taped.get(resolution) or TapedSolver.of(problem, resolution)
        self._taped, effects = {resolution: solver}, Effects(span, span.function_weights(*own), start.shape[1], grid)
        trajectory = Trajectory(
            solver, parameters, start, sampling, frozenset(effects.weights), 10 * self.most_steps, keeps=True
        )

        def tangent(amplitudes: np.ndarray) -> np.ndarray:
            change, functions = effects.of(amplitudes)
            return self._observed(trajectory.tangent(change[None], problem.layout.pack(functions, 1)))[0]

        def adjoint(weights: np.ndarray) -> np.ndarray:
            if len(weights) < len(experiment.system.recorded):
                weights, given = np.zeros(trajectory.solution.values.shape[1:]), weights
                weights[observed] = given
            (of_start,), (of_parameters,) = trajectory.adjoint(weights[None])
            return effects.transposed(of_start, {name: of_parameters[slices[name]] for name in effects.weights})

        return Linearised(tangent, adjoint)

    @np.errstate(all="ignore")
    def _effects(
        self, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray, sampling: Sampling,
        recording: int, blocks: int = 0,
    ) -> np.ndarray:  # fmt: skip
        """(row, block, real state, ...). Each block of lanes holds the unmoved signal too."""
        signals, count, size = moves.shape
        lanes = 32 if math.prod(self.coarse[which[0]].counts) <= 64 else 16
        blocks = blocks or max(1, math.ceil(count / (lanes - 1)))
        each = max(1, math.ceil(count / blocks))
        block, lane = np.divmod(np.arange(count), each)
        variants, shares = np.empty((signals, blocks, each + 1, size)), np.zeros((signals, blocks, each + 1))
        variants[:], shares[:, block, lane + 1] = unknowns[:, None, None], factors
        variants[:, block, lane + 1] += moves
        owners, group = np.repeat(which, blocks * (each + 1)), Group(each + 1, recording, shares.ravel())
        found = self._solve(variants.reshape(len(owners), size), owners, self.coarse, sampling, group)
        return found.reshape(signals, blocks, *found.shape[1:])

    def forecast(
        self, unknowns: np.ndarray, which: np.ndarray, times: np.ndarray, points: np.ndarray,
        covariance: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:  # fmt: skip
        fitted = self.experiment.sampling.times
        skip = int(times[0] > fitted[0])
        sampling = Sampling(np.append([fitted[0]] * skip, times), points)
        require_memory(4 * len(which) * sampling.size, "the forecast")
        longer, horizon = copy.copy(self), max(1, (times[-1] - fitted[0]) / (fitted[-1] - fitted[0]))
        steps = 4 * horizon * max(self.most_steps, 10 * _ROUGH_STEPS) + 10 * len(times)
        longer.most_steps = longer._patience = int(min(limits.STEPS, steps))
        shape = (len(which), -1, len(sampling.times), len(points))
        solved = longer.converge(unknowns, which, DEFAULT_TOLERANCE / 3, sampling)
        values = solved.solution.values
        if covariance is None:
            return values.reshape(shape)[:, :, skip:], None
        errors = np.empty(values.shape)

        def work(rows: slice) -> None:
            moves, factors = self.principal_moves(unknowns[rows], which[rows], covariance[rows])
            own = (unknowns[rows], which[rows], moves, factors, sampling, SPREAD)
            squares = longer._effects(*own).sum(axis=1) if moves.size else 0.0
            of_solver = np.nan_to_num(solved.error[rows, None, None]) * values[rows].std(axis=2, keepdims=True)
            errors[rows] = np.sqrt(squares + of_solver**2)

        for_each(work, list(batches(len(which), errors[0].size * (2 + unknowns.shape[1] // 15))))
        return values.reshape(shape)[:, :, skip:], errors.reshape(shape)[:, :, skip:]


def _for_derivatives(solved: Solved, tolerance: float) -> list[Resolution]:
    """The coarsest resolutions within the tolerance, or cheaper ones where those take long."""
    counts, steps = solved.resolution.counts, solved.solution.steps.max()

    def work(resolution: Resolution) -> float:
        return (
            math.prod(resolution.counts) * steps * max(resolution.counts) / max(counts) * (1 + 9 * resolution.is_banded)
        )

    chosen = solved.first_within(tolerance)
    while tolerance < _LOOSEST and max(map(work, set(chosen))) > _JACOBIAN_WORK:
        tolerance *= 2
        chosen = solved.first_within(tolerance)
    return chosen
