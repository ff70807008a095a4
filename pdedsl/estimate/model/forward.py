"""What every forward model offers: from unknowns to predicted measurements, and their derivatives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.normal import diagonal, outer

# Derivatives are differences over this share of an unknown's size.
NUDGE = 1e-6
# Numbers that one call may put out.
_NUMBERS = 2_000_000


def batches(signals: int, numbers_each: int) -> Iterator[slice]:
    size = max(1, _NUMBERS // max(1, numbers_each))
    return (slice(first, first + size) for first in range(0, signals, size))


class Linearised(NamedTuple):
    """From one signal's amplitudes of maps to its (channel, sample), and back."""

    tangent: Callable[[np.ndarray], np.ndarray]
    adjoint: Callable[[np.ndarray], np.ndarray]


class OutOfWork(Exception):
    """A fit that can be done without has passed its limit."""


class Forward(ABC):
    """Each row of `unknowns` belongs to the signal in `which`. Predictions are (row, channel, sample), and NaN where
    a solve failed. They change only when a grid is chosen.
    """

    def __init__(self, latents: Latents) -> None:
        self.latents, self.experiment = latents, latents.experiment
        # Of all time steps so far, in explicit steps of one node.
        self.work, self.most_work = 0.0, np.inf

    @abstractmethod
    def use_rough_grid(self, unknowns: np.ndarray, which: np.ndarray) -> None:
        """A cheap grid for values that lie decades apart, with a limit on the work that any of them may cause."""

    @abstractmethod
    def use_grid_for(self, unknowns: np.ndarray, which: np.ndarray, tolerance: float, is_final: bool) -> None:
        """Grids whose error is about `tolerance` of the data's spread at these values.

        Values that are not final are worth little effort.
        """

    @abstractmethod
    def has_outgrown_grid(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """For each row: whether its grid was chosen for values too unlike these."""

    @abstractmethod
    def predict(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def jvp(self, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """(row, channel, sample, move): the effect of each small move (row, move, unknown), times its factor."""

    @abstractmethod
    def grid_error(self, unknowns: np.ndarray, which: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The estimated error of each of the `predicted` samples. A declared grid is the model, and has none."""

    @abstractmethod
    def rounding(self, which: np.ndarray) -> np.ndarray:
        """For each row: by what share of the data's spread a prediction jitters as the unknowns change."""

    @abstractmethod
    def forecast(
        self, unknowns: np.ndarray, which: np.ndarray, times: np.ndarray, points: np.ndarray,
        covariance: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:  # fmt: skip
        """Values and standard errors, (row, real state, frame, point), at `times` in the order of solving."""

    def linearised(self, unknowns: np.ndarray, signal: int) -> Linearised:
        """Only of a model whose latent functions can be maps."""
        raise NotImplementedError

    @property
    def has_shocks(self) -> bool:
        return False

    def sharpen(self, which: np.ndarray) -> np.ndarray:
        """Gives up any short cut to the derivatives, and says for which rows there was one."""
        return np.zeros(len(which), bool)

    def with_boundary(self, whole: Observations, which: np.ndarray) -> Forward:
        """The same fitted starts under the measured boundary of longer data, which hold the signals `which`."""
        rows = np.zeros(len(self.experiment), int)
        rows[which] = np.arange(len(which))
        latents = self.latents.under(replace(self.experiment, data=whole.select_signals(rows)))
        latents.known, latents.corrections = latents.experiment.known, []
        if latents.span:
            # The longer boundary has other knots, and is taken as it was read.
            latents.span = replace(latents.span, ignored=frozenset(latents.experiment.boundaries))
        return type(self)(latents)

    def doubt(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray | None:
        """The variance of each prediction that no affordable grid would take away, if there is any."""
        return None

    def sizes(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """What counts as a large change of each unknown."""
        heads, sizes = self.experiment.heads, self.latents.size[which]
        sizes[:, : len(heads)] = np.maximum(0.1 * heads.size, abs(unknowns[:, : len(heads)]))
        return sizes

    def scales(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """`sizes`, or less near a bound: there a coefficient may matter by its distance from it, as in p/q."""
        scales, heads = self.sizes(unknowns, which), self.experiment.heads
        values, sizes = unknowns[:, : len(heads)], scales[:, : len(heads)]
        sizes[:] = np.minimum(values - heads.lower, heads.upper - values).clip(1e-6 * sizes, sizes)
        return scales

    def jacobian(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(row, channel, sample, unknown)."""
        experiment, heads = self.experiment, self.experiment.heads
        sizes, scales = self.sizes(unknowns, which), self.scales(unknowns, which)

        def differences(rows: np.ndarray | slice, nudge: np.ndarray) -> np.ndarray:
            nudge[:, : len(heads)] *= np.where(
                unknowns[rows, : len(heads)] + nudge[:, : len(heads)] > heads.upper, -1, 1
            )
            return self.jvp(unknowns[rows], which[rows], np.eye(unknowns.shape[1]) * nudge[:, None], 1 / nudge)

        found = differences(slice(None), NUDGE * sizes)
        if len(rows := np.flatnonzero((scales < 0.1 * sizes).any(axis=1))):
            # A nudge shrinks only as far as its effect is too large: rounding would swamp a smaller one.
            effect = (np.sqrt((found[rows] ** 2).mean(axis=2)) / experiment.spread[which[rows], :, None]).max(axis=1)
            gentler = np.fmax(1 / effect, scales[rows]).clip(max=sizes[rows])
            if (steep := (gentler < 0.01 * sizes[rows]).any(axis=1)).any():
                found[rows[steep]] = differences(rows[steep], NUDGE * gentler[steep])
        return found

    def principal_moves(self, unknowns: np.ndarray, which: np.ndarray, covariance: np.ndarray) -> list[np.ndarray]:
        """Moves and factors for `jvp` whose squared effects add up to the variance that this covariance causes."""
        errors = np.sqrt(diagonal(np.nan_to_num(covariance)).clip(1e-200))
        variances, axes = np.linalg.eigh(np.nan_to_num(covariance) / outer(errors))
        directions = axes.swapaxes(1, 2) * errors[:, None]
        lengths = abs(directions / self.scales(unknowns, which)[:, None]).max(axis=2, initial=1e-100) / NUDGE
        return [directions / lengths[..., None], np.sqrt(variances.clip(0)) * lengths]
