"""Trade-offs that only the chosen prior of an unseen start hides.

The evidence favours constants under which the start is seen least, as with no diffusion, and the narrow prior that it
then chooses holds them there. One decaying mode would so seem to tell a diffusivity from a loss.
"""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.answers import DECISIVE
from pdedsl.estimate.optimise.gauss_newton import Optimum, cost, minimise
from pdedsl.estimate.optimise.priors import Prior
from pdedsl.estimate.optimise.refinement import Fit

# In half-widths of the interval. Where that is right, chi-squared rises by hundreds.
_FAR = 10.0


def hidden_ridges(fit: Fit, rows: np.ndarray, widths: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """(row, output): the constants that can go far beyond their intervals together, under a plain prior of the start.

    `widths` (row, output) are the linearised half-widths. Only constants that may be near 0 set out.
    """
    prior, heads, found = fit.posterior.prior, fit.experiment.heads, np.zeros(is_wanted.shape, bool)
    if prior.sharing.members > 1 or prior.functions or prior.population or len(heads) < 2:
        return found
    values = fit.optimum.unknowns[rows, : len(heads)]
    is_weak = is_wanted & (heads.lower == 0) & (widths > values / 2) & (values + _FAR * widths < heads.upper)
    own, place = np.nonzero(is_weak & fit.determined[rows].any(axis=1, keepdims=True))
    if not len(own):
        return found
    both, everyone = np.tile(rows[own], 2), np.arange(2 * len(own))
    posterior, points = fit.posterior.copies(both), fit.optimum.unknowns[both]
    posterior.prior = Prior.of(heads, len(fit.experiment), None, prior.blocks).copies(both)
    points[everyone[len(own) :], place] += _FAR * widths[own, place]
    optimum = Optimum.at(posterior, points)
    minimise(posterior, optimum, everyone, 10, np.arange(points.shape[1]) == np.tile(place, 2)[:, None], negligible=1)
    here, there = cost(posterior, optimum.unknowns, optimum.normal.squares, everyone).reshape(2, -1)
    has_left = abs(optimum.unknowns[len(own) :, : len(heads)] - values[own]) > 2 * widths[own]
    is_ridge = (there - here < 2 * DECISIVE) & (has_left.sum(axis=1) > 1)
    np.logical_or.at(found, own[is_ridge], has_left[is_ridge])
    return found
