"""Correlated noise and the equation's error, as spectra over the cosine transform of an arrangement of samples.

The transform makes a stationary process's covariance nearly diagonal, so the likelihood is Whittle's, and variances
add.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

# Each kind's smoothness in time and in space. 0 is white, and 1 is autoregressive of first order.
SMOOTHNESS = {"time": (1, 0), "space": (0, 1), "blur": (0, 4), "both": (1, 1), "smooth": (2, 2)}
# The kinds that are the same all along one axis: a sensor's offset, and a camera's for each line of a frame.
LEVEL_ALONG = {"offsets": 0, "columns": 1, "rows": 2}
SMOOTHNESS |= dict.fromkeys(LEVEL_ALONG, (0, 0))
# The transform leaks at the edges, which only a white part of this share covers where a blur cuts off sharply.
_LEAK = 0.02

# The logarithms of a kind's variance, and of its length in samples along each direction in which it has one.
Parameters = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Spectra:
    shape: tuple[int, ...]

    @cached_property
    def _bends(self) -> list[np.ndarray]:
        """Along each axis: the squared step from one sample to the next, of each cosine."""
        return [4 * np.sin(np.pi * np.arange(length) / (2 * length)) ** 2 for length in self.shape]

    def directions(self, kind: str) -> list[int]:
        """In which it has a length: 0 for time, 1 for space."""
        lengths = (self.shape[0], max(self.shape[1:]))
        return [way for way in (0, 1) if kind != "white" and SMOOTHNESS[kind][way] and lengths[way] > 1]

    def part(self, kind: str, logs: np.ndarray) -> np.ndarray:
        """One kind's variance in each cosine, flat."""
        factors, lengths = [], dict(zip(self.directions(kind), np.exp(logs[1:]), strict=True))
        for axis, bends in enumerate(self._bends):
            factor, way = np.ones(len(bends)), min(axis, 1)
            if way in lengths:
                factor = (1 + lengths[way] ** 2 * bends / SMOOTHNESS[kind][way]) ** -SMOOTHNESS[kind][way]
            elif LEVEL_ALONG.get(kind) == axis:
                factor[1:] = 0
            factors.append(factor / factor.mean())
        return np.exp(logs[0]) * (reduce(np.multiply.outer, factors).ravel() + _LEAK * (kind == "blur"))

    def total(self, parameters: Parameters, kinds: Iterable[str] | None = None) -> np.ndarray:
        chosen = parameters if kinds is None else kinds
        return sum((self.part(kind, parameters[kind]) for kind in chosen), np.zeros(int(np.prod(self.shape))))

    def steps(self, power: np.ndarray, way: int) -> float:
        """The mean squared step between neighbours in this direction, of a process with this power in each cosine."""
        shaped, axes = power.reshape(self.shape), [0] if way == 0 else range(1, len(self.shape))
        return float(np.mean([(np.moveaxis(shaped, axis, -1) * self._bends[axis]).mean() for axis in axes]))

    def correlation(self, power: np.ndarray, way: int) -> float:
        """Between neighbours in this direction."""
        return 1 - self.steps(power, way) / self.steps(np.full(len(power), power.mean()), way)

    def fit(
        self, kinds: list[str], before: Parameters, squares: np.ndarray, shares: np.ndarray, least: float
    ) -> Parameters:
        """By Fisher scoring, from each cosine's squared residual and the share of it that the fit has left free.

        `least` is the smallest white variance.
        """
        parameters = {kind: before[kind] for kind in ("white", *kinds) if kind in before}
        for kind in (kind for kind in kinds if kind not in before):
            parameters = self._with_new(kind, parameters, squares, shares)
        logs, splits = np.concatenate(list(parameters.values())), np.cumsum([len(own) for own in parameters.values()])
        longest = np.log(10.0 * max(self.shape))
        is_length = ~np.isin(np.arange(len(logs)), [0, *splits])
        low, high = np.where(is_length, np.log(0.1), np.log(least) - 10), np.where(is_length, longest, np.inf)
        low[0] = np.log(least)

        def named(logs: np.ndarray) -> Parameters:
            return dict(zip(parameters, np.split(logs, splits[:-1]), strict=True))

        logs = logs.clip(low, high)
        deviance = _deviance(self.total(named(logs)), squares, shares)
        for _ in range(8):
            total, slopes = self.slopes(named(logs))
            pull = slopes @ (squares / total - shares)
            slopes[((logs <= low) & (pull < 0)) | ((logs >= high) & (pull > 0))] = 0
            step = np.linalg.solve((slopes * shares) @ slopes.T + 0.1 * np.eye(len(logs)), pull * slopes.any(axis=1))
            for length in np.array([1, 0.4, 0.1]) / max(1, abs(step).max() / 3):
                trial = (logs + length * step).clip(low, high)
                if (gain := deviance - _deviance(self.total(named(trial)), squares, shares)) > 0:
                    logs, deviance = trial, deviance - gain
                    break
            if gain < 0.2:
                break
        return named(logs)

    def _with_new(
        self, kind: str, others: Parameters, squares: np.ndarray, shares: np.ndarray
    ) -> dict[str, np.ndarray]:
        """From the best of a few lengths and sizes."""
        rest, best = self.total(others), (np.inf, dict(others))
        sizes = (self.shape[0], max(self.shape[1:]))
        lengths = [np.log(np.geomspace(0.5, max(1, sizes[way] / 3), 4)) for way in self.directions(kind)]
        for logs in itertools.product(*lengths):
            unit = self.part(kind, np.array([0, *logs]))
            for share in (0.003, 0.05, 0.5, 0.95):
                shape = (1 - share) * rest + share * rest.mean() * unit
                scale = max((squares / shape).sum() / shares.sum(), 1e-300)
                if (deviance := _deviance(scale * shape, squares, shares)) < best[0]:
                    found = {name: np.r_[own[0] + np.log(scale * (1 - share)), own[1:]] for name, own in others.items()}
                    best = (deviance, found | {kind: np.array([np.log(scale * share * rest.mean()), *logs])})
        return best[1]

    def slopes(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The spectrum, and the derivative of its logarithm by each parameter."""
        rows, total = [], 0.0
        for kind, logs in parameters.items():
            rows.append(part := self.part(kind, logs))
            rows += [(self.part(kind, logs + nudge) - part) / 1e-4 for nudge in 1e-4 * np.eye(len(logs))[1:]]
            total = total + part  # type: ignore[assignment]
        return np.asarray(total), np.array(rows) / total


def _deviance(spectrum: np.ndarray, squares: np.ndarray, shares: np.ndarray) -> float:
    return float(shares @ np.log(spectrum) + (squares / spectrum).sum())
