"""The misfit between the data and a solve from the fitted start."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdedsl.data.stream import as_index
from pdedsl.estimate.least_squares import Normal
from pdedsl.estimate.nuisance import Nuisance
from pdedsl.estimate.sensitivity import NUDGE, batches, slopes
from pdedsl.estimate.solves import Solves
from pdedsl.solve.backends.threads import for_each
from pdedsl.solve.solution import Resolution

# A Jacobian is kept, memory allowing, and serves until some unknown has moved by this share of its size.
_KEPT_NUMBERS = 3e7
_NEAR = 0.04


class Shooting(Solves):
    """An `Objective` over the heads and the nuisance terms."""

    # A wild step could make the solver crawl.
    longest_step = 4.0

    def __init__(self, nuisance: Nuisance) -> None:
        super().__init__(nuisance)
        self.weight = self.experiment.weight.copy()
        self.nuisance_precision = nuisance.precision
        self.least_variance, self.resolution = np.zeros((2, *self.weight.shape[:2]))
        self.forget()

    def forget(self) -> None:
        """Frees what is kept of earlier solves: each signal's last prediction and Jacobian, and where they were
        made.
        """
        shape = (2, len(self.experiment), len(self.experiment.heads) + self.nuisance.size.shape[1])
        self._predicted_at, self._linearised_at = np.full(shape, np.nan)
        self._predicted, self._jacobians = np.empty(self.weight.shape), dict[int, np.ndarray]()

    @property
    def counts(self) -> np.ndarray:
        counts = np.count_nonzero(self.weight, axis=2)
        counts[:, self.experiment.floating] -= len(self.experiment.data.times)
        return (counts - len(self.experiment.data.points) * self.experiment.sensor_offsets).clip(1)

    def use(self, which: np.ndarray, fine: Sequence[Resolution], coarse: Sequence[Resolution]) -> None:
        super().use(which, fine, coarse)
        self._predicted_at[which] = np.nan
        precision = np.array(
            [1e-8 if resolution.stepper == "ftcs" else 3 * resolution.tolerance for resolution in fine]
        )[:, None]
        self.least_variance[which] = (precision * self.experiment.spread[which]) ** 2
        self.resolution[which] = (
            self.counts[which] * (np.maximum(10 * precision, 1e-6) * self.experiment.spread[which]) ** 2
        )

    def fitted(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """`predictions` on the fine grids. The last ones are kept, as an accepted step is asked for again."""
        values = self._predicted[which]
        new = (self._predicted_at[which] != unknowns).any(axis=1) | (not unknowns.shape[1])
        if new.any():
            values[new] = self._predicted[which[new]] = self.predictions(unknowns[new], which[new])
            self._predicted_at[which[new]] = unknowns[new]
        return values

    def residuals(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Data less model, unweighted."""
        return self._level(self.experiment.values[which] - self.fitted(unknowns, which), self.weight[which])

    def _level(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Takes off each sensor's best offset, where offsets are fitted, and each frame's from a floating field."""
        experiment = self.experiment
        if experiment.sensor_offsets:
            values = _less_means(values, weight, experiment.point)
        if experiment.floating:
            values, rows = values.copy(), experiment.floating
            values[:, rows] = _less_means(values[:, rows], weight[:, rows], experiment.frame)
        return values

    def squares(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        weighted = self.residuals(unknowns, which) * self.weight[which]
        return np.einsum("skm,skm->sk", weighted, weighted)

    def linearise(self, unknowns: np.ndarray, which: np.ndarray) -> Normal:
        self.follow(unknowns, which)
        normal = self.linearise_on_grids(unknowns, which)
        again = ~normal.finite() & np.isfinite(normal.squares).all(axis=1)
        again[again] = self.coarse[which[again]] != self.fine[which[again]]
        if again.any():
            self.coarse[which[again]], self._linearised_at[which[again]] = self.fine[which[again]], np.nan
            redone = self.linearise_on_grids(unknowns[again], which[again])
            normal.matrix[again], normal.gradient[again] = redone.matrix, redone.gradient
        return normal

    def _scales(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """`sizes`, or less near a bound: there a coefficient may matter by its distance from it, as in p/q."""
        scales, heads = self.sizes(unknowns, which), self.experiment.heads
        values, sizes = unknowns[:, : len(heads)], scales[:, : len(heads)]
        sizes[:] = np.minimum(values - heads.lower, heads.upper - values).clip(1e-3 * sizes, sizes)
        return scales

    def _jacobian(self, unknowns: np.ndarray, which: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """(signal, observed state, sample, unknown)."""
        experiment, heads, sizes = self.experiment, self.experiment.heads, self.sizes(unknowns, which)

        def measure(rows: np.ndarray | slice, nudge: np.ndarray) -> np.ndarray:
            nudge[:, : len(heads)] *= np.where(
                unknowns[rows, : len(heads)] + nudge[:, : len(heads)] > heads.upper, -1, 1
            )
            moves = np.eye(unknowns.shape[1]) * nudge[:, None]
            found = slopes(self, unknowns[rows], which[rows], moves, 1 / nudge, experiment.sampling)
            return found[:, as_index(np.array(experiment.observed))]

        found = measure(slice(None), NUDGE * sizes)
        if len(rows := np.flatnonzero((scales < 0.1 * sizes).any(axis=1))):
            # A nudge shrinks only as far as its effect is too large: rounding would swamp a smaller one.
            effect = (np.sqrt((found[rows] ** 2).mean(axis=2)) / experiment.spread[which[rows], :, None]).max(axis=1)
            gentler = np.fmax(1 / effect, scales[rows]).clip(max=sizes[rows])
            if (steep := (gentler < 0.1 * sizes[rows]).any(axis=1)).any():
                found[rows[steep]] = measure(rows[steep], NUDGE * gentler[steep])
        return found

    def linearise_on_grids(self, unknowns: np.ndarray, which: np.ndarray) -> Normal:
        experiment, (signals, size), scales = self.experiment, unknowns.shape, self._scales(unknowns, which)
        numbers = len(self.nuisance.parts) * size * experiment.sampling.size
        weighted = self.residuals(unknowns, which) * self.weight[which]
        is_near = (abs(unknowns - self._linearised_at[which]) <= _NEAR * scales).all(axis=1) & bool(size)
        shape = (signals, len(experiment.observed))
        normal = Normal(np.empty((*shape, size, size)), np.empty((*shape, size)), np.empty(shape))

        @np.errstate(all="ignore")
        def work(rows: np.ndarray) -> None:
            owners = which[rows]
            if is_near[rows[0]]:
                found = np.stack([self._jacobians[owner] for owner in owners])
            else:
                found = self._jacobian(unknowns[rows], owners, scales[rows])
                if len(experiment) * numbers <= _KEPT_NUMBERS:
                    self._linearised_at[owners] = unknowns[rows]
                    self._jacobians.update(zip(owners, found, strict=True))
            jacobian, weight = found.swapaxes(2, 3), self.weight[owners, :, None]
            if experiment.sensor_offsets or experiment.floating or not (weight == 1).all():
                jacobian = self._level(jacobian, weight) * weight
            part = Normal.of(jacobian, weighted[rows])
            normal.matrix[rows], normal.gradient[rows], normal.squares[rows] = part.matrix, part.gradient, part.squares

        groups = (np.flatnonzero(~is_near), np.flatnonzero(is_near))
        for_each(work, [rows[share] for rows in groups for share in batches(len(rows), numbers)])
        return normal


def _less_means(values: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Less the weighted mean of each `group` of samples, along the last axis."""
    from scipy import sparse

    members = sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    shares = np.broadcast_to(weight**2, values.shape).reshape(-1, len(group))
    means = (shares * values.reshape(shares.shape)) @ members / (shares @ members).clip(1e-300)
    return values - means[:, group].reshape(values.shape)
