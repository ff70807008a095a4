"""Random smooth functions that can be evaluated on any grid, so that a solve can be refined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pdedsl.errors import InputError
from pdedsl.language.family import Bounds, Draw
from pdedsl.solve.space.splines import apply_along

# Waves beyond 6 / length hold less than 1e-8 of a squared-exponential process's variance.
_LAST_WAVE = 6.0
_MOST_WAVES = 2000


@dataclass(frozen=True)
class Waves:
    """A squared-exponential process along one axis, conditioned to have the `pins` (side, derivative) at zero."""

    bounds: Bounds
    length: float
    periodic: bool = False
    pins: tuple[tuple[int, int], ...] = ()

    @cached_property
    def numbers(self) -> np.ndarray:
        # The margin keeps the two ends of an open axis independent.
        period = self.bounds[1] - self.bounds[0] + 5 * self.length * (not self.periodic)
        count = math.ceil(_LAST_WAVE * period / (2 * np.pi * self.length))
        if count > _MOST_WAVES:
            raise InputError(f"a random field's length, {self.length:g}, is under a {_MOST_WAVES}th of its range")
        return 2 * np.pi * np.arange(-count, count + 1) / period

    def free(self, at: np.ndarray, derivative: int = 0) -> np.ndarray:
        amplitude = np.exp(-((self.numbers * self.length) ** 2) / 4)
        phase = np.outer(at - self.bounds[0], self.numbers) + np.pi / 4 + derivative * np.pi / 2
        return (
            np.cos(phase)
            * (self.numbers * self.length) ** derivative
            * amplitude
            * np.sqrt(2 / (amplitude @ amplitude))
        )

    def matrix(self, at: np.ndarray) -> np.ndarray:
        """(place, wave): times standard normal numbers, a draw of unit variance."""
        free = self.free(at)
        if not self.pins:
            return free
        pinned = np.concatenate([self.free(np.array([self.bounds[side]]), order) for side, order in self.pins])
        return free - free @ np.linalg.pinv(pinned) @ pinned


@dataclass(frozen=True)
class RandomFunctions:
    """One draw for each signal from `gp` or `binary`, or a constant from any other distribution."""

    draw: Draw
    waves: tuple[Waves, ...]
    numbers: np.ndarray = field(repr=False)

    def at(self, coordinates: Sequence[np.ndarray], which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(signal, *coordinates)."""
        numbers, ones = self.numbers[which], [1] * len(coordinates)
        if numbers.ndim == 1:
            return numbers.reshape(-1, *ones) * np.ones([len(along) for along in coordinates])
        values = apply_along([along.matrix(at) for along, at in zip(self.waves, coordinates, strict=True)], numbers)
        if self.draw.distribution == "binary":
            return np.where(values > 0, self.draw.get("high"), self.draw.get("low"))
        low, high = self.draw.get("min"), self.draw.get("max")
        if math.isnan(low) and math.isnan(high):
            return self.draw.get("mean", 0) + self.draw.get("std", 1) * values
        # A smooth squeeze keeps the limits on every grid, as clipping or rescaling would not.
        if math.isnan(low) or math.isnan(high):
            edge, way = (high, -1) if math.isnan(low) else (low, 1)
            std = self.draw.get("std", 1)
            return (
                edge
                + way
                * std
                * np.logaddexp(0, 2 * way * (values + (self.draw.get("mean", edge + way * std) - edge) / std))
                / 2
            )
        centre = np.clip(2 * (self.draw.get("mean", (low + high) / 2) - low) / (high - low or 1) - 1, -0.99, 0.99)
        gain = 2 * self.draw.get("std", 0.35 * (high - low)) / (high - low or 1)
        return low + (high - low) * (1 + np.tanh(np.arctanh(centre) + gain * values)) / 2


def draw_numbers(draw: Draw, count: int, random: np.random.Generator) -> np.ndarray:
    if draw.distribution == "normal":
        return random.normal(draw.get("mean"), draw.get("std"), count)
    if draw.distribution == "lognormal":
        return random.lognormal(*draw.as_normal()[:2], count)
    if draw.distribution == "loguniform":
        return np.exp(random.uniform(math.log(draw.get("low")), math.log(draw.get("high")), count))
    return random.uniform(draw.get("low"), draw.get("high"), count)
