"""Noise in single samples: its dependence on the level, counts, clipping and outliers."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from pdedsl.estimate.model.arrangement import Arrangement

# The levels, as shares of the highest, below which noise may stop falling.
_FLOORS = np.geomspace(1e-3, 1, 13)
# Outliers are spread evenly over this many powers of e. One sample in a hundred is expected to be one, until the data
# show more, and no more than a quarter can be.
_OUTLIER_RANGE, _OUTLIER_ODDS, _MOST_OUTLIERS = 7.0, (0.5, 50.0), 0.25


def resolution_of(values: np.ndarray) -> float:
    """The smallest step between two readings."""
    steps = np.diff(np.unique(values))
    return float(steps[steps > 1e-12 * abs(values).max()].min(initial=np.inf)) if len(steps) else 1.0


def are_rounded(values: np.ndarray, resolution: float) -> bool:
    """Whole steps apart."""
    steps = (values - values.min()) / resolution
    return bool(steps.max() < 1e7 and abs(steps - steps.round()).max() < 0.01)


def are_counts(values: np.ndarray, resolution: float) -> bool:
    """Whole multiples of one count."""
    counts = values / resolution
    return bool(values.min() >= 0 and counts.max() < 1e7 and abs(counts - counts.round()).max() < 0.01)


def poisson_deviances(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Minus twice the log-likelihoods. A fitted curve may dip a little under 0 where nothing is counted."""
    expected = abs(expected) + 0.01 * (counts > 0)
    return 2 * (expected - special.xlogy(counts, expected) + special.gammaln(counts + 1))


def levels_of(signal: np.ndarray) -> tuple[list[tuple[int, float]], np.ndarray]:
    """Each p and floor that a variance floor^p + |signal|^p may have, and those variances as (level, sample)."""
    floors = _FLOORS * abs(signal).max() + 1e-100
    levels = [(power, float(floor)) for power in (1, 2) for floor in floors]
    return levels, np.array([floor**power + abs(signal) ** power for power, floor in levels])


def level_dependence(residuals: np.ndarray, signal: np.ndarray) -> tuple[int, float]:
    """The likeliest of those."""
    some = slice(None, None, 1 + len(signal) // 10_000)
    levels, variances = levels_of(signal[some])
    deviances = np.log(variances).mean(axis=1) + np.log((residuals[some] ** 2 / variances).mean(axis=1) + 1e-300)
    return levels[deviances.argmin()]


def censored(beyond: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For readings that are clipped, where the model lies `beyond` the limit by so many deviations.

    Gives the residual and the squared weight whose sum of squares has their log-likelihood's slope and curvature.
    """
    beyond = beyond.clip(-1e3, 30)
    slope = np.exp(-(beyond**2) / 2 - special.log_ndtr(beyond)) / math.sqrt(2 * math.pi)
    reach = np.maximum(slope + beyond, 1 / (abs(beyond) + 2))
    return 1 / reach, (slope * reach).clip(0, 1)


def outlier_deviance(residuals: np.ndarray, samples: int) -> float:
    """Minus twice the log of the density of these outliers among so many samples, with their share integrated out."""
    bad, good = _OUTLIER_ODDS
    share = special.betaln(bad + len(residuals), good + samples - len(residuals)) - special.betaln(bad, good)
    return float(2 * np.log(2 * _OUTLIER_RANGE * abs(residuals)).sum() - 2 * share)


def find_outliers(arrangement: Arrangement, standard: np.ndarray) -> np.ndarray:
    """The samples that a heavy tail explains better than the noise does, from residuals in deviations.

    One must also stand out from its neighbours along some axis: what is smooth along all is the equation's error.
    """
    from scipy.ndimage import median_filter

    placed, apart = arrangement.place(standard), np.zeros(arrangement.shape)
    for axis in (axis for axis, length in enumerate(arrangement.shape) if length >= 5):
        apart = np.maximum(apart, abs(placed - median_filter(placed, 5, mode="mirror", axes=[axis])))
    size = np.where(arrangement.pick(apart) > abs(standard) / 2, abs(standard), 0)
    order = np.argsort(-size)[: int(_MOST_OUTLIERS * len(size))]
    share = (np.arange(len(order)) + _OUTLIER_ODDS[0]) / (len(size) + _OUTLIER_ODDS[1])
    density = share * math.sqrt(2 * math.pi) / (2 * _OUTLIER_RANGE * size[order].clip(1))
    gains = np.cumsum(size[order] ** 2 + 2 * np.log(density))
    found = np.zeros(len(size), bool)
    found[order[: np.append(0, gains).argmax()]] = True
    return found
