"""Starts and unknown functions. What the text leaves unknown is a function of standard normal weights, its latents."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

STARTS = ("smooth declared", "rough declared", "smooth unknown", "rough unknown")


class Start(NamedTuple):
    """`values(p, x)` finds its latents in the parameters `p`."""

    lines: list
    values: Callable
    latents: dict


def gaussian_process(dice, length):
    """Weights, and `values(weights, s)`: unit variance and a squared-exponential kernel, for s near [0, 1]."""
    k = np.pi * np.arange(int(5 / (np.pi * length)) + 1)  # Twice the range's period, so that its ends are not tied.
    spectrum = np.exp(-((k * length) ** 2) / 4) * np.where(k == 0, 0.5**0.5, 1)
    amplitudes = np.tile(spectrum / np.linalg.norm(spectrum), 2)[1:]
    phases = np.repeat([0, np.pi / 2], len(k))[1:]  # Sines, then cosines.
    k = np.tile(k, 2)[1:]
    return dice.rng.normal(size=len(k)), lambda z, s: np.sin(np.multiply.outer(s, k) + phases) @ (amplitudes * z)


def bump(dice, axis="x"):
    """Text and values. It has no value or slope at either end, so it meets every kind of boundary."""
    centre, width = dice.uniform(0.3, 0.7), dice.uniform(0.12, 0.3)
    text = f"sin(pi*{axis}/L)^2*exp(-(({axis}/L - {centre})/{width})^2)"
    return text, lambda x: np.sin(np.pi * x) ** 2 * np.exp(-(((x - centre) / width) ** 2))


def top_hat(dice):
    low, high = dice.pick(0.15, 0.25, 0.35, 0.4), dice.pick(0.55, 0.6, 0.7, 0.8)
    return f"where({low}*L < x < {high}*L, 1, 0)", lambda x: 1.0 * ((low < x) & (x < high))


def pluck(dice):
    peak = dice.uniform(0.15, 0.85)
    return f"min(x/L/{peak}, (1 - x/L)/(1 - {peak}))", lambda x: np.minimum(x / peak, (1 - x) / (1 - peak))


def draw_start(dice, kind, ends, base=0.0, rough=top_hat, lognormal=False):
    """A start of height about 1 above `base`. `ends` is "fixed", "free" or "ring"."""
    if kind.endswith("declared"):
        text, shape = bump(dice) if kind == "smooth declared" else rough(dice)
        line = f"u = U*({base} + {text}) at t = 0" if base else f"u = U*{text} at t = 0"
        return Start([line], lambda p, x: base + shape(x), {})
    order = np.arange(40)
    k, phases = {
        "fixed": (np.pi * (order + 1), 0.0),
        "free": (np.pi * order, np.pi / 2),
        "ring": (2 * np.pi * ((order + 1) // 2), np.pi / 2 * (order % 2 == 0)),
    }[ends]
    if kind == "smooth unknown":
        spectrum = np.exp(-((k * dice.uniform(0.1, 0.25)) ** 2) / 4)
    else:
        spectrum = 1 / np.hypot(1, k * dice.uniform(0.05, 0.2))  # Ornstein-Uhlenbeck, as far as 40 modes go.
    amplitudes = 0.4 * spectrum[spectrum > 1e-4] / np.linalg.norm(spectrum)

    def values(p, x):
        modes = np.sin(np.outer(x, k) + phases)[:, : len(amplitudes)]
        deviation = modes @ (amplitudes * p["start"])
        return base + (0.5 * np.exp(2 * deviation) if lognormal else 0.7 * modes[:, 0] + deviation)

    return Start([], values, {"start": dice.rng.normal(size=len(amplitudes))})
