"""Stated deviations that were worked out from the readings, and so share their noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.estimate.noise.likelihood import Channel, NoiseModel, Solved
from pdedsl.estimate.normal import invert

# The share of each stated variance that is replaced by their mean.
_POOLED = np.array([0, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1])
# Before the data, they are as likely to be exact as not.
_PRIORS = np.r_[len(_POOLED) - 1, np.ones(len(_POOLED) - 1)]


def at_the_fit(weight: np.ndarray, values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A deviation that rises with its reading alone, as the root of a count does, is looked up at the fit instead.

    Otherwise low readings weigh more, and pull the fit down. That of a reading of 0 is a stand-in.
    """
    known = np.flatnonzero((weight > 0) & (values != 0))
    known = known[np.lexsort((weight[known], abs(values[known])))]
    variances = weight[known] ** -2.0
    if len(known) < 2 or variances[0] == variances[-1] or (np.diff(variances) < 0).any():
        return weight
    return np.where(weight > 0, np.interp(abs(predicted), abs(values[known]), variances) ** -0.5, 0)


def pooled(channel: Channel, constants: list[int]) -> tuple[Channel, np.ndarray | None]:
    """Deviations from a few replicates differ by chance, and are drawn to their mean as far as the residual shows.

    Also gives what the doubt about how far adds to the covariance of the gradient.
    """
    variances = channel.weight**-2.0
    shapes = 1 + _POOLED[:, None] * (variances.mean() / variances - 1)
    weightings = Solved(channel, NoiseModel.white(channel)).weightings(shapes, channel.floor**2)
    best = (weightings.deviances - 2 * np.log(_PRIORS)).argmin()
    excess = weightings.excess(_PRIORS, weightings.steps[best], invert(weightings.covariances[best]), constants)
    return replace(channel, weight=channel.weight / np.sqrt(shapes[best])), excess
