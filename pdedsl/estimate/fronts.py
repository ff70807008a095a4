"""Weighs down the samples beside a shock, whose side of it no grid can tell."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.estimate.solves import Solves

# A shock is smeared over about this many cells on either side.
_CELLS = 3


def front_weights(solves: Solves, unknowns: np.ndarray, which: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(signal, observed state, sample), at most 1: the noise over the noise and the solver's doubt together.

    That doubt is what moving the solution by a few cells does to a sample, beyond what a steady slope would.
    """
    experiment, weights = solves.experiment, np.ones((len(which), *solves.experiment.values.shape[1:]))
    problem, sampling = experiment.problem, experiment.sampling
    # With diffusion a front has a width, which a fit may be after; a grid that cannot resolve it must say so.
    if problem.grid_is_declared or not any(own.upwind for own in solves.fine[which]) or not problem.has_shocks:
        return weights
    for resolution in {resolution for resolution in solves.fine[which] if resolution.upwind}:
        rows = np.flatnonzero([own == resolution for own in solves.fine[which]])
        grid = problem.grid(resolution.counts, resolution.gradings)
        along = list(zip(grid.axes, grid.coordinates, grid.widths, sampling.points.T, strict=True))
        widths = np.stack([np.interp(at, line, own) for _, line, own, at in along], axis=1)
        low, high = np.array([(-np.inf, np.inf) if a.periodic else (a.end(0), a.end(1)) for a in grid.axes]).T

        def moved(
            by: np.ndarray, rows: np.ndarray = rows, low: np.ndarray = low, high: np.ndarray = high
        ) -> np.ndarray:
            there = replace(sampling, points=(sampling.points + by).clip(low, high))
            return solves.solve(unknowns[rows], which[rows], solves.fine, there)[:, experiment.observed]

        doubt = np.zeros((len(rows), *weights.shape[1:]))
        for direction in np.eye(len(grid.axes)):
            near, far = (moved(k * direction * widths) - moved(-k * direction * widths) for k in (_CELLS, 2 * _CELLS))
            doubt += np.nan_to_num(far - 2 * near) ** 2
        weights[rows] = 1 / np.sqrt(1 + doubt / (noise[rows, :, None] ** 2 + 1e-300))
    return weights
