"""What the chosen priors hide of constants that may be near 0.

The evidence favours constants under which the start is seen least, as with no diffusion, and the narrow prior that it
then chooses holds them there. One decaying mode would so seem to tell a diffusivity from a loss.
"""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.answers import DECISIVE
from pdedsl.estimate.normal import Z_95
from pdedsl.estimate.optimise.gauss_newton import Optimum, cost, minimise
from pdedsl.estimate.optimise.priors import Prior
from pdedsl.estimate.optimise.refinement import Fit

# In half-widths of the interval. Where that is right, chi-squared rises by hundreds.
_FAR = 10.0


def beyond_zero(fit: Fit, rows: np.ndarray, widths: np.ndarray, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes each constant that may be near 0 far up, under plain priors. `widths` are the linearised half-widths.

    Gives, as (row, output): which constants went far together at no cost, and the upper reach that the cost implies.
    """
    prior, heads, members = fit.posterior.prior, fit.experiment.heads, fit.posterior.prior.sharing.members
    values, is_open, reach = fit.optimum.unknowns[rows, : len(heads)], np.zeros(widths.shape, bool), 0 * widths
    is_weak = is_wanted & ~heads.in_function & (heads.lower <= 0) & (values + _FAR * widths < heads.upper)
    is_weak &= fit.determined[rows].any(axis=1, keepdims=True) & (prior.population is None)
    is_at_zero = is_weak & (heads.lower == 0) & (values < widths / 4)
    is_weak = is_at_zero | (is_weak & (abs(values) < 2 * widths) & (len(heads.constants) > 1))
    if members > 1:
        is_weak &= is_weak.cumsum(axis=0) == 1
    own, place = np.nonzero(is_weak)
    if not len(own):
        return is_open, reach
    # (walk, member). The first half of all rows stays, to show what the plain priors cost there.
    group = own[:, None] // members * members + np.arange(members)
    both, everyone = np.tile(rows[group].ravel(), 2), np.arange(2 * group.size)
    posterior, points = fit.posterior.copies(both), fit.optimum.unknowns[both]
    posterior.prior = Prior.of(heads, len(fit.experiment), None, prior.blocks).copies(both)
    posterior.prior.bend_moderately(points, everyone, by_factors=False)
    is_held = ((group == own[:, None]) | heads.shared[place, None])[..., None] & (
        np.arange(points.shape[1]) == place[:, None, None]
    )
    points[group.size :] += (is_held * _FAR * widths[own, place, None, None]).reshape(group.size, -1)
    optimum = Optimum.at(posterior, points)
    minimise(posterior, optimum, everyone, 10, np.tile(is_held.reshape(group.size, -1), (2, 1)), negligible=1)
    here, there = cost(posterior, optimum.unknowns, optimum.normal.squares, everyone)[::members].reshape(2, -1)
    ends = optimum.unknowns[group.size :, : len(heads)].reshape(*group.shape, -1)
    has_left = (abs(ends - values[group]) > 2 * widths[group]) & ~heads.in_function
    is_ridge = (there - here < 2 * DECISIVE * np.sqrt(members)) & (has_left.any(axis=1).sum(axis=1) > 1)
    np.logical_or.at(is_open, group[is_ridge], has_left[is_ridge])
    reach[own, place] = (
        _FAR * widths[own, place] * Z_95 / np.sqrt(np.nan_to_num(there - here, nan=np.inf).clip(Z_95**2))
    )
    return is_open, np.nan_to_num(reach) * is_at_zero
