"""Least squares through the solver, on a grid that has converged, robust to outliers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdedsl.estimate.experiment import Experiment
from pdedsl.estimate.fronts import front_weights
from pdedsl.estimate.least_squares import Optimum, minimise
from pdedsl.estimate.nuisance import Nuisance
from pdedsl.estimate.priors import Prior
from pdedsl.estimate.residuals import Neighbours, find_outliers
from pdedsl.estimate.search import search, use_rough_grid
from pdedsl.estimate.shooting import Shooting
from pdedsl.solve.convergence import relative_difference

# A residual under this share of the data's spread is within what solvers, ours or the data's, get wrong.
SOLVER_LEVEL = 1e-3
_TIGHTEST = {1: 2e-5, 2: 1e-4, 3: 3e-4}


@dataclass(frozen=True)
class Refined:
    shooting: Shooting
    prior: Prior
    optimum: Optimum
    # (signal, observed state, sample): data less fit.
    residuals: np.ndarray
    neighbours: Neighbours
    # The estimated error of the solver's grid for each signal, relative to the data's spread.
    error: np.ndarray
    # (signal, observed state, sample): under 1 for a sample beside a shock; None if there is none.
    trust: np.ndarray | None

    @property
    def experiment(self) -> Experiment:
        return self.shooting.experiment


def refine(
    experiment: Experiment, guess: np.ndarray | None, prior: Prior, detail: float = 1, effort: int = 1
) -> Refined:
    """Without a guess of the heads, a search finds one, with `effort` times its usual trials."""
    shooting, heads, everyone = Shooting(Nuisance(experiment, detail)), experiment.heads, np.arange(len(experiment))
    neighbours = Neighbours.of(experiment.data.times, experiment.data.points, experiment.frame, experiment.point)
    if experiment.lattice.is_original and experiment.lattice is not experiment.raw_lattice:
        shooting.weight *= (experiment.lattice.values == experiment.raw_lattice.values).reshape(shooting.weight.shape)
    unknowns = np.zeros((len(experiment), len(heads) + shooting.nuisance.size.shape[1]))
    unknowns[:, : len(heads)] = heads.typical if guess is None else heads.off_bounds(guess)
    if guess is None:
        unknowns = search(shooting, unknowns, everyone, prior, effort)
    elif experiment.problem.has_shocks and not experiment.problem.grid_is_declared:
        # On a fine grid the misfit is a staircase, with a step for each sample that a shock passes.
        use_rough_grid(shooting, unknowns[:1], everyone)
        rough = minimise(shooting, unknowns, prior)
        unknowns[~rough.failed] = rough.unknowns[~rough.failed]
    # A rough first guess may need a far finer grid than the answer does, so the first round is loose.
    tolerance = _tolerance(shooting, experiment.noise, everyone)
    shooting.choose_grids(unknowns, everyone, max(tolerance, SOLVER_LEVEL / 3) if len(experiment) < 4 else tolerance)
    optimum, error, pending = minimise(shooting, unknowns, prior), np.zeros(len(experiment)), everyone
    residuals, trusts = np.full(experiment.values.shape, np.nan), None
    for remaining in reversed(range(5)):
        pending = pending[~optimum.failed[pending]]
        if not len(pending):
            break
        here = optimum.unknowns[pending]
        residuals[pending] = shooting.residuals(here, pending)
        noise = np.maximum(experiment.noise[pending], SOLVER_LEVEL * experiment.spread[pending])
        trust = front_weights(shooting, here, pending, noise)
        if trusts is not None or (trust < 1).any():
            trusts = np.ones(residuals.shape) if trusts is None else trusts
            trusts[pending] = trust
        error[pending] = _grid_error(shooting, here, pending, trust)
        floor = 3 * np.maximum(SOLVER_LEVEL, error[pending, None]) * experiment.spread[pending]
        stated = experiment.weight[pending] * trust
        weight = stated * ~find_outliers(
            residuals[pending] * stated, stated > 0, neighbours, floor, experiment.noise[pending]
        )
        # A misfit is no noise, but a grid need not be much finer than it either.
        tolerance = _tolerance(shooting, np.sqrt(optimum.variance), pending)
        too_coarse = (error[pending] > 2 * tolerance) & (remaining > 2)
        # Upwinding may have been chosen for a first guess with too little diffusion.
        too_coarse |= np.array([resolution.upwind for resolution in shooting.fine[pending]]) & (remaining == 4)
        again = too_coarse | ~np.isclose(weight, shooting.weight[pending], 0.5, 0).all(axis=(1, 2))
        if not again.any() or not remaining:
            break
        shooting.weight[pending] = weight
        if too_coarse.any():
            shooting.choose_grids(here[too_coarse], pending[too_coarse], tolerance)
        pending = pending if heads.shared.any() else pending[again]
        _update(optimum, minimise(shooting, optimum.unknowns, prior, pending), pending)
    shooting.forget()
    return Refined(shooting, prior, optimum, residuals, neighbours, error, trusts)


def _tolerance(shooting: Shooting, noise: np.ndarray, which: np.ndarray) -> float:
    """A solver error that could move no coefficient by more than half its standard error."""
    share = (
        noise[which] / shooting.experiment.spread[which] / np.sqrt(shooting.counts[which].sum(axis=1, keepdims=True))
    )
    return float(
        np.clip(0.5 * np.median(share.min(axis=1)), _TIGHTEST[len(shooting.experiment.system.axes)], SOLVER_LEVEL)
    )


def _grid_error(shooting: Shooting, unknowns: np.ndarray, which: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """By a solve on the next finer grid, with each sample weighed by `trust`.

    A declared grid is part of the model, and adds no error to it.
    """
    problem, finer, factors = shooting.experiment.problem, shooting.fine.copy(), np.zeros(len(which))
    if problem.grid_is_declared:
        return factors
    for row, signal in enumerate(which):
        finer[signal], factors[row] = problem.neighbouring(shooting.fine[signal])
    fitted = shooting.fitted(unknowns, which)
    difference = relative_difference(fitted + trust * (shooting.predictions(unknowns, which, finer) - fitted), fitted)
    return np.nan_to_num(factors * difference, nan=1.0)


def declared_grid_error(refined: Refined) -> float:
    """How far the declared grid and step are from the converged equation, for a few of the signals."""
    shooting, which = refined.shooting, np.flatnonzero(~refined.optimum.failed)[:8]
    if not shooting.experiment.problem.grid_is_declared or not len(which):
        return 0.0
    unknowns = refined.optimum.unknowns[which]
    error = shooting.experiment.problem.grid_error(
        shooting.fine[which[0]],
        shooting.nuisance.parameters(unknowns, which),
        shooting.starts(unknowns, which),
        shooting.experiment.sampling,
        shooting.solve(unknowns, which, shooting.fine, shooting.experiment.sampling),
    )
    return float(np.nan_to_num(error))


def _update(optimum: Optimum, newer: Optimum, which: np.ndarray) -> None:
    """Takes over the signals that the newer fit could solve."""
    which = which[~newer.failed[which]]
    for target, source in ((optimum, newer), (optimum.normal, newer.normal)):
        for name, array in vars(target).items():
            if isinstance(array, np.ndarray):
                array[which] = getattr(source, name)[which]
