"""A latent function as the amplitudes of its modes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Block:
    """The amplitudes have a normal prior about 0, of one of these kinds:

    - `flat`: the data determine every mode, so it needs no prior, unless some constant is weakly determined.
    - `level`: a few numbers that are not the modes of a smooth function, and need no prior either.
    - `smooth`: a spectrum that the evidence chooses. What the data cannot see keeps that variance.
    - `readings`: the noise of the samples that the function was taken from.
    - `input`: the same, or none at all if the evidence shows that the samples are exact.
    - `trained`: the error of what training settled, in standard errors.
    - `span`: the directions in which maps may move, in deviations of their prior.
    """

    prior: Literal["flat", "level", "smooth", "readings", "input", "trained", "span"]
    wavenumbers: np.ndarray
    # (signal,) or (signal, term): how large an amplitude could plausibly be.
    size: np.ndarray
    # (signal, term): where a fit begins, if not at 0.
    first: np.ndarray | None = None
    # The fit leaves it at 0, and its prior only widens the intervals.
    is_held: bool = False
    can_grow: bool = False
    # For `readings` whose noise is that of a channel, which only the fit can tell: that channel, and the amplitude
    # that a noise of 1 gives.
    channel: int | None = None
    per_noise: float = 1.0
    # Where only some signals have it.
    signals: np.ndarray | None = None

    def belongs_to(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), bool) if self.signals is None else np.isin(rows, self.signals)

    def __len__(self) -> int:
        return len(self.wavenumbers)


def softplus(values: np.ndarray, softness: float) -> np.ndarray:
    """Nearly the values well above `softness`, and exponential in them below 0. With none, the values."""
    return softness * np.logaddexp(0, values / softness) if softness else values


def before_softplus(readings: np.ndarray, softness: float, noise: np.ndarray) -> np.ndarray:
    """Its inverse for (signal, ...). What is lost in each signal's `noise` is taken to lie far below that."""
    if not softness:
        return readings
    noise = np.maximum(noise, 1e-6 * softness).reshape(-1, *[1] * (readings.ndim - 1))
    shares = np.where(readings > 3 * noise, readings, noise / 100) / softness
    return softness * (shares + np.log(-np.expm1(-shares)))


def combined(wavenumbers: Sequence[np.ndarray]) -> np.ndarray:
    """Of all products of modes along several axes."""
    return np.sqrt(reduce(np.add.outer, [along**2 for along in wavenumbers])).ravel()


def cosines(shape: tuple[int, ...], chosen: np.ndarray) -> np.ndarray:
    """(mode, *shape): these modes of the orthonormal cosine transform."""
    from scipy.fft import idctn

    amplitudes = np.zeros((len(chosen), int(np.prod(shape))))
    amplitudes[np.arange(len(chosen)), chosen] = 1
    return idctn(amplitudes.reshape(-1, *shape), axes=range(1, 1 + len(shape)), norm="ortho")
