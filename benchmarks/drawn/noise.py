"""What instruments do to a clean signal, `(frame, sensor)`, with noise of about `sigma`.

Each kind gives the readings and `whiten`, which maps derivatives `(frame, sensor, parameter)` to rows whose Gram matrix
is the Fisher information. The noise's own parameters count as known, and its variance as telling nothing of the signal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import norm


def independent(dice, clean, deviations):
    deviations = np.broadcast_to(deviations, clean.shape)
    return dice.rng.normal(clean, deviations), lambda slopes: slopes / deviations[..., None]


def within_frames(dice, clean, covariance):
    """The covariance is (sensor, sensor), or one such for each frame."""
    factor = np.linalg.cholesky(covariance)
    errors = factor @ dice.rng.normal(size=(*clean.shape, 1))
    return clean + errors[..., 0], lambda slopes: np.linalg.inv(factor) @ slopes


def within_sensors(dice, clean, covariance):
    readings, whiten = within_frames(dice, clean.T, covariance)
    return readings.T, lambda slopes: whiten(slopes.swapaxes(0, 1))


def white(dice, clean, sigma, layout):
    return independent(dice, clean, sigma)


def proportional(dice, clean, sigma, layout):
    floor = dice.log(0.05, 0.3)
    return independent(dice, clean, sigma * np.sqrt((1 - floor**2) * clean**2 / np.mean(clean**2) + floor**2))


def counts_per_unit(clean, sigma):
    """The field's scale at which Poisson noise has the variance `sigma^2` on average."""
    return float(f"{clean.mean() / sigma**2:.4g}")


def counts(dice, clean, sigma, layout):
    scale = counts_per_unit(clean, sigma)
    expected = np.maximum(scale * clean, 1e-3)  # Keeps the solver's rounding out of the information where it is dark.
    return dice.rng.poisson(expected) / scale, lambda slopes: slopes * (scale / np.sqrt(expected))[..., None]


def clipped(dice, clean, sigma, layout):
    """5% to 25% of the readings stick at the top or the bottom. The information is the Tobit likelihood's."""
    sign = dice.sign()
    readings = dice.rng.normal(sign * clean, sigma)
    limit = np.quantile(readings, dice.uniform(0.75, 0.95))
    z = np.clip((limit - sign * clean) / sigma, -10, 10)
    information = norm.cdf(z) - z * norm.pdf(z) + norm.pdf(z) ** 2 / norm.sf(z)
    return sign * np.minimum(readings, limit), lambda slopes: slopes * np.sqrt(information)[..., None] / sigma


def time_correlated(dice, clean, sigma, layout):
    """AR(1), over one to ten frames but at most a twentieth of the record: a slower drift could be the equation's."""
    frames = len(layout.times)
    memory = dice.log(1, min(10, frames / 20)) / frames
    return within_sensors(dice, clean, sigma**2 * np.exp(-np.abs(layout.times[:, None] - layout.times) / memory))


def space_correlated(dice, clean, sigma, layout):
    """Blurred over about one spacing. A tenth of the variance, the readout's, comes after the blur."""
    sensors, axes = layout.places.shape
    length = dice.uniform(0.7, 1.5) / sensors ** (1 / axes)
    blur = np.exp(-cdist(layout.places, layout.places, "sqeuclidean") / (2 * length**2))
    return within_frames(dice, clean, sigma**2 * (0.9 * blur + 0.1 * np.eye(sensors)))


def offsets(dice, clean, sigma, layout):
    share = dice.uniform(0.3, 0.9)  # Of the variance.
    return within_sensors(dice, clean, sigma**2 * (share + (1 - share) * np.eye(len(clean))))


def gains(dice, clean, sigma, layout):
    share = dice.uniform(0.3, 0.9)
    common = clean[:, :, None] * clean[:, None, :] / np.mean(clean**2)
    return within_frames(dice, clean, sigma**2 * (share * common + (1 - share) * np.eye(clean.shape[1])))


def outliers(dice, clean, sigma, layout):
    """1% to 5% of the readings are 5 to 50 deviations off. Only the others inform."""
    readings = dice.rng.normal(clean, sigma)
    count = max(1, round(dice.uniform(0.01, 0.05) * clean.size))
    is_wild = dice.rng.permutation(clean.size).reshape(clean.shape) < count
    readings[is_wild] = clean[is_wild] + sigma * dice.rng.choice([-5, 5], count) * 10 ** dice.rng.random(count)
    return readings, lambda slopes: slopes * ~is_wild[..., None] / sigma


class Noise(NamedTuple):
    """With fewer sensors, frames or samples than these, nobody could tell the kind from an error of the equation."""

    add: Callable
    sensors: int = 1
    frames: int = 1
    samples: int = 6


NOISES = {
    noise.add.__name__: noise
    for noise in (
        Noise(white),
        Noise(proportional, samples=30),
        Noise(counts, samples=30),
        Noise(clipped, samples=30),
        Noise(time_correlated, frames=30),
        Noise(space_correlated, sensors=12, frames=5),
        Noise(offsets, sensors=6, frames=5),
        Noise(gains, sensors=4, frames=8),
        Noise(outliers, samples=40),
    )
}
