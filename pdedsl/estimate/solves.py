"""Solves from fitted unknowns, with each signal on the grid that it needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.data.stream import as_index
from pdedsl.estimate.nuisance import Nuisance
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.pilot import Starts
from pdedsl.solve.problem import Solved
from pdedsl.solve.solution import ALONE, Group, Resolution
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.time.job import OK, STEP_LIMIT

# The Jacobian only steers, so it may come from a cheaper solve than the misfit does.
_JACOBIAN_TOLERANCE = 3e-3


class Solves:
    """`fine` and `coarse` hold each signal's resolution for the misfit and for the Jacobian."""

    def __init__(self, nuisance: Nuisance) -> None:
        self.nuisance, self.experiment = nuisance, nuisance.experiment
        self.fine, self.coarse = np.empty((2, len(self.experiment)), object)
        self._chosen_at, self._tolerance = np.full((len(self.experiment), len(self.experiment.heads)), np.nan), 0.0
        self._solvers: dict[Resolution, FiniteSolver] = {}
        self._stiffening: set[Resolution] = set()
        self.most_steps = 200_000 + 20 * len(self.experiment.sampling.times)

    def starts(self, unknowns: np.ndarray, which: np.ndarray) -> Starts:
        return lambda grid, rows: self.nuisance.starts(unknowns[rows], which[rows], grid)

    def converge(
        self, unknowns: np.ndarray, which: np.ndarray, tolerance: float, sampling: Sampling | None = None
    ) -> Solved:
        """Solves on ever finer grids, up to the tolerance."""
        return self.experiment.problem.solve(
            self.nuisance.parameters(unknowns, which),
            self.starts(unknowns, which),
            sampling or self.experiment.sampling,
            tolerance,
            self.fewest_nodes,
            self.most_steps,
            # No grid resolves a shock, and a fit repeats its solves many times.
            effort=0.05 if sampling is None and self.experiment.problem.system.highest_order < 2 else 1.0,
        )

    def with_boundary(self, whole: Observations, unknowns: np.ndarray, which: np.ndarray) -> tuple[Solves, np.ndarray]:
        """The same fitted starts under the measured boundary of longer data, which hold the signals `which`."""
        rows = np.zeros(len(self.experiment), int)
        rows[which] = np.arange(len(which))
        longer = Nuisance(replace(self.experiment, data=whole.select_signals(rows)))
        terms = len(self.experiment.heads) + sum(part.terms for part in self.nuisance.parts)
        longer.parts, longer.corrections, longer.size = (
            self.nuisance.parts,
            [],
            self.nuisance.size[:, : terms - len(self.experiment.heads)],
        )
        longer.frame_coordinates = self.nuisance.frame_coordinates
        return Solves(longer), unknowns[:, :terms]

    @property
    def fewest_nodes(self) -> tuple[int, ...]:
        """Enough to hold the start's basis."""
        counts = [part.counts for part in self.nuisance.parts if part.counts] or [
            (0,) * len(self.experiment.system.axes)
        ]
        return tuple(16 * math.ceil(count / 16) for count in np.max(counts, axis=0))

    def choose_grids(self, unknowns: np.ndarray, which: np.ndarray, tolerance: float) -> None:
        """Sets these signals' resolutions for the misfit and for the Jacobian."""
        problem, loose = self.experiment.problem, _JACOBIAN_TOLERANCE / (1 + 4 * self.nuisance.is_clean)
        if problem.grid_is_declared and (problem.step or problem.scheme != "ftcs"):
            grid, sampling = problem.grid(problem.first_counts()), self.experiment.sampling
            parameters, start = self.nuisance.parameters(unknowns, which), self.nuisance.starts(unknowns, which, grid)
            survey = problem.survey(parameters, self.starts(unknowns, which), sampling, self.most_steps)
            fine = coarse = [problem.choose(grid.counts, parameters, start, sampling.times, tolerance, survey)] * len(
                which
            )
        else:
            solved = self.converge(unknowns, which, tolerance)
            fine, coarse = solved.first_within(tolerance), solved.first_within(max(loose, tolerance))
            if (solved.solution.status == OK).all():
                # The steps are those of the finest grid, and a coarser one may take far more of a cheaper kind.
                is_mixed = any(own.stepper != solved.resolution.stepper for own in {*fine, *coarse})
                needed = (2000 + 20 * int(solved.solution.steps.max())) * (10 if is_mixed else 1)
                self.most_steps = max(needed, self.most_steps * (len(which) < len(self.fine)))
        self._chosen_at[which], self._tolerance = unknowns[:, : len(self.experiment.heads)], tolerance
        loosened = {
            resolution: replace(resolution, tolerance=max(resolution.tolerance, loose / 100))
            for resolution in set(coarse)
        }
        self.use(which, fine, [loosened[resolution] for resolution in coarse])

    def use(self, which: np.ndarray, fine: Sequence[Resolution], coarse: Sequence[Resolution]) -> None:
        self.fine[which], self.coarse[which] = fine, coarse

    def follow(self, unknowns: np.ndarray, which: np.ndarray) -> None:
        """Grids that suited one guess may not resolve another, so they are chosen again after a long move."""
        heads, chosen_at = self.experiment.heads, self._chosen_at[which]
        values = unknowns[:, : len(heads)]
        size = np.maximum(np.minimum(abs(values), abs(chosen_at)), 0.02 * heads.size)
        moved = (abs(values - chosen_at) > 0.5 * size).any(axis=1)
        for row in np.flatnonzero(~moved & [any(own.gradings) for own in self.fine[which]]):
            before = np.concatenate([chosen_at[row], unknowns[row, len(heads) :]])
            moved[row] = np.isfinite(before).all() and self._spots_moved(before, unknowns[row], which[row])
        if moved.any() and not self.experiment.problem.grid_is_declared:
            self.choose_grids(unknowns[moved], which[moved], self._tolerance)

    def _spots_moved(self, before: np.ndarray, now: np.ndarray, signal: int) -> bool:
        """Whether a narrow source or start has left the fine cells that were laid for it."""
        rows = [self.nuisance.parameters(unknowns[None], np.array([signal])) for unknowns in (before, now)]
        old, new = (next(iter(self.experiment.problem.spots(row, self.experiment.sampling.times))) for row in rows)
        return any(
            all(abs(spot.place - other.place) > spot.length for other in laid)
            for laid, spots in zip(old, new, strict=True)
            for spot in spots
        )

    def solve(
        self, unknowns: np.ndarray, which: np.ndarray, resolutions: np.ndarray, sampling: Sampling, group: Group = ALONE
    ) -> np.ndarray:
        """(row or group, real state, sample), NaN where the solve failed. `resolutions` has one for each signal."""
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
            own, leaders = (unknowns[as_index(rows)], which[rows]), slice(None, None, group.size)
            parameters, start = (
                self.nuisance.parameters(*own),
                self.nuisance.starts(*own, problem.grid(resolution.counts, resolution.gradings)),
            )
            suited = problem.restep(resolution, parameters[leaders], start[leaders], sampling.times)
            # The stiffness at the start can mislead, as that of a dry medium does. The grid's own stepper saw it all.
            is_misled = suited.stepper == "explicit" and resolution in self._stiffening
            for tried in dict.fromkeys([resolution if is_misled else suited, resolution]):
                solver = self._solvers.get(tried) or self._solvers.setdefault(tried, problem.solver(tried))
                solution = solver.run(parameters, start, sampling, group.of(rows), self.most_steps)
                if tried.stepper != "explicit" or (solution.status != STEP_LIMIT).all():
                    break
                self._stiffening.add(resolution)
            values = solution.values
            parts.append((rows[leaders] // group.size, values))
        if len(parts) == 1:
            return parts[0][1]
        values = np.empty((len(which) // group.size, *parts[0][1].shape[1:]))
        for rows, found in parts:
            values[rows] = found
        return values

    def predictions(self, unknowns: np.ndarray, which: np.ndarray, resolutions: np.ndarray | None = None) -> np.ndarray:
        """(row, observed state, sample)."""
        values = self.solve(
            unknowns, which, self.fine if resolutions is None else resolutions, self.experiment.sampling
        )
        return values[:, as_index(np.array(self.experiment.observed))]

    def sizes(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """What counts as a large change of each unknown."""
        heads = self.experiment.heads
        return np.concatenate(
            [np.maximum(0.1 * heads.size, abs(unknowns[:, : len(heads)])), self.nuisance.size[which]], axis=1
        )
