"""The likelihood of the data under a forward model and a noise model, with the prior: a function of the unknowns."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from pdedsl.estimate.model.forward import Forward, batches
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.noise.filters import Filter
from pdedsl.estimate.noise.findings import Noise
from pdedsl.estimate.normal import Normal
from pdedsl.estimate.optimise.priors import Population, Prior
from pdedsl.solve.backends.threads import for_each

# A Jacobian is kept, memory allowing, and serves until some unknown has moved by this share of its size.
_KEPT_NUMBERS = 3e7
_NEAR = 0.04
# Values are found this many times more closely than the equation's error fixes them, so that they are the plain fit's.
_WITHIN_ERROR = 5


class Posterior:
    """An `Objective`. Each row is a fit of the signal in `signals`, and arrays are (row, channel, ...).

    A sample counts as weight * (target - prediction). Where a channel's noise is correlated, its `Noise` whitens that.
    """

    # A wild step could make the solver crawl.
    longest_step = 4.0

    def __init__(self, forward: Forward, population: Population | None) -> None:
        self.forward, self.experiment = forward, (experiment := forward.experiment)
        self.signals, self.noises = np.arange(len(experiment)), dict[tuple[int, int], Noise]()
        self.prior = Prior.of(experiment.heads, len(experiment), population, forward.latents.blocks)
        self.weight, self.target, self.stated = forward.latents.weight(), experiment.values, experiment.stated
        # Gross spikes, and readings that may be clipped, stay out until the noise is known.
        self.weight *= ~(experiment.is_spike | experiment.is_doubted | experiment.is_undetected)
        self.variance = np.maximum(experiment.noise, SOLVER_LEVEL * experiment.spread) ** 2
        self.counts = self._counts(self.weight)
        self.least_variance, self.solver_error, self.equation_error = np.zeros((3, *self.counts.shape))
        # The degrees of freedom that maps take beyond their span, and by row what a draw of their error would add.
        self.absorbed, self.unseen = np.zeros(self.counts.shape), dict[int, np.ndarray]()
        self.forget()

    def _counts(self, weight: np.ndarray) -> np.ndarray:
        counts = 1.0 * np.count_nonzero(weight, axis=2)
        counts[:, self.experiment.floating] -= len(self.experiment.data.times)
        return (counts - len(self.experiment.data.points) * self.experiment.sensor_offsets).clip(0)

    @cached_property
    def is_wave(self) -> np.ndarray:
        """Which unknowns are fitted amplitudes of a start whose short waves last."""
        found = np.zeros(self.forward.latents.count, bool)
        for part, start in self.forward.latents.starts if self.experiment.keeps_waves else ():
            found[part] = start.is_of_modes
        return found

    @property
    def resolution(self) -> np.ndarray:
        return np.maximum(self.solver_error, self.equation_error / _WITHIN_ERROR**2)

    def forget(self) -> None:
        """Frees what is kept of earlier solves: each row's last prediction and Jacobian, and where they were made."""
        self._predicted_at, self._linearised_at = np.full((2, len(self.signals), self.forward.latents.count), np.nan)
        self._predicted, self._jacobians = np.empty(self.weight.shape), dict[int, np.ndarray]()

    def copies(self, rows: np.ndarray) -> Posterior:
        """With these rows, which may repeat, so that several fits of one signal can run side by side."""
        other = copy.copy(self)
        for name in (
            "signals",
            "weight",
            "target",
            "stated",
            "variance",
            "counts",
            "least_variance",
            "solver_error",
            "equation_error",
            "absorbed",
        ):
            setattr(other, name, getattr(self, name)[rows])
        other.prior, channels = self.prior.copies(rows), range(self.counts.shape[1])
        pairs = ((new, old, k) for new, old in enumerate(rows.tolist()) for k in channels) if self.noises else ()
        other.noises = {(new, k): self.noises[old, k] for new, old, k in pairs if (old, k) in self.noises}
        other.forget()
        return other

    def on_new_grids(self, rows: np.ndarray) -> None:
        signals = self.signals[rows]
        jitter = self.forward.rounding(signals)[:, None] * self.experiment.spread[signals]
        self._predicted_at[rows], self._linearised_at[rows], self.least_variance[rows] = np.nan, np.nan, jitter**2
        self.solver_error[rows] = (
            self.counts[rows] * np.maximum(10 * jitter, 1e-6 * self.experiment.spread[signals]) ** 2
        )

    def relabel(self, row: int, old: np.ndarray, new: np.ndarray) -> None:
        """The same point has other unknowns, which move it in other ways."""
        self._predicted_at[row] = new if (self._predicted_at[row] == old).all() else np.nan
        self._linearised_at[row] = np.nan

    def sharpen(self, rows: np.ndarray) -> np.ndarray:
        is_changed = self.forward.sharpen(self.signals[rows])
        self._linearised_at[rows[is_changed]] = np.nan
        return is_changed

    def reweigh(self, rows: np.ndarray, weight: np.ndarray, noises: dict[tuple[int, int], Noise]) -> None:
        """These rows get `weight` and their own data, but for the channels in `noises`."""
        self.weight[rows], self.counts[rows], self.equation_error[rows] = weight, self._counts(weight), 0
        if self.noises or noises:
            self.target = self.target.copy() if self.target is self.experiment.values else self.target
            self.target[rows], replaced = self.experiment.values[self.signals[rows]], set(rows.tolist())
            self.noises = {key: noise for key, noise in self.noises.items() if key[0] not in replaced} | noises
        for key, noise in noises.items():
            self.weight[key], self.target[key] = noise.spread_out(self.weight.shape[2])
            self.counts[key], self.variance[key] = noise.count, noise.variance
            self.equation_error[key] = noise.strain * noise.variance

    def predictions(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The last ones are kept, as an accepted step is asked for again."""
        values = self._predicted[rows]
        new = (self._predicted_at[rows] != unknowns).any(axis=1) | (not unknowns.shape[1])
        if new.any():
            values[new] = self._predicted[rows[new]] = self.forward.predict(unknowns[new], self.signals[rows[new]])
            self._predicted_at[rows[new]] = unknowns[new]
        return values

    def jacobians(self, unknowns: np.ndarray, rows: np.ndarray, near: float = _NEAR) -> np.ndarray:
        """(row, channel, unknown, sample), unweighted."""
        scales = self.forward.scales(unknowns, self.signals[rows])
        # The slope by a wave's speed is in proportion to its amplitude, however small that is.
        scales[:, self.is_wave] = abs(unknowns[:, self.is_wave])
        is_kept = (abs(unknowns - self._linearised_at[rows]) <= near * scales).all(axis=1) & bool(unknowns.shape[1])
        if not is_kept.all():
            new = rows[~is_kept]
            found = self.forward.jacobian(unknowns[~is_kept], self.signals[new])
            if len(self.signals) > 1 and len(self.signals) * found[0].size > _KEPT_NUMBERS:
                return found.swapaxes(2, 3)
            self._linearised_at[new] = unknowns[~is_kept]
            self._jacobians.update(zip(new.tolist(), found, strict=True))
            if not is_kept.any():
                return found.swapaxes(2, 3)
        return np.stack([self._jacobians[row] for row in rows.tolist()]).swapaxes(2, 3)

    def levelled(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Less each sensor's best offset, where those are asserted, and each frame's from a floating field."""
        experiment = self.experiment
        if not experiment.sensor_offsets and not experiment.floating:
            return values
        weight = self.weight[rows] if values.ndim == 3 else self.weight[rows, :, None]
        if experiment.sensor_offsets:
            values = _less_means(values, weight, experiment.point)
        if channels := experiment.floating:
            values = values.copy()
            values[:, channels] = _less_means(values[:, channels], weight[:, channels], experiment.frame)
        return values

    def equations(self, residuals: np.ndarray, jacobians: np.ndarray, rows: np.ndarray) -> Normal:
        """From unweighted (row, channel, sample) and (row, channel, unknown, sample)."""
        weight, jacobians = self.weight[rows], self.levelled(jacobians, rows)
        residuals = self.levelled(residuals, rows) * weight
        jacobians = jacobians if (weight == 1).all() else jacobians * weight[:, :, None]
        normal = Normal.of(jacobians, residuals)
        places = np.ndindex(weight.shape[:2]) if self.noises else ()
        for place in places:
            noise = self.noises.get((rows[place[0]], place[1]))
            if noise and noise.filter and np.isfinite(normal.squares[place] + normal.matrix[place].sum()):
                white = noise.filter(np.vstack([jacobians[place], residuals[place]])[:, noise.samples])
                normal[place] = Normal.of(white[:-1], white[-1])  # type: ignore[index]
        return normal

    def weighed(self, values: np.ndarray, row: int) -> np.ndarray:
        """One row's (channel, sample) times the inverse of the noise's covariance."""
        white = self.levelled(values[None], np.array([row]))[0] * self.weight[row]
        return self._coloured(white / self.variance[row, :, None], row, lambda whiten, own: whiten(own))

    def noise_pull(self, row: int, random: np.random.Generator) -> np.ndarray:
        """A draw of the noise, `weighed`."""
        deviations = np.sqrt(self.variance[row, :, None])
        white = random.standard_normal(self.weight.shape[1:]) / deviations
        return self._coloured(white, row, lambda whiten, own: whiten.by_frame(own).reshape(1, -1))

    def _coloured(
        self, white: np.ndarray, row: int, to_cells: Callable[[Filter, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The adjoint of whitening, in place. A channel with a filter first goes `to_cells`."""
        for channel in range(len(white)):
            if (noise := self.noises.get((row, channel))) and noise.filter:
                white[channel, noise.samples] = noise.filter.adjoint(
                    to_cells(noise.filter, white[None, channel, noise.samples])
                )[0]
        weight = self.weight[row]
        if not self.experiment.sensor_offsets and not self.experiment.floating:
            return np.multiply(white, weight, out=white)
        return weight**2 * self.levelled(white[None] / np.where(weight > 0, weight, np.inf), np.array([row]))[0]

    @np.errstate(all="ignore")
    def squares_of(self, residuals: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.equations(residuals, residuals[:, :, None][:, :, :0], rows).squares

    def squares(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.squares_of(self.target[rows] - self.predictions(unknowns, rows), rows)

    def linearise(self, unknowns: np.ndarray, rows: np.ndarray, near: float = _NEAR) -> Normal:
        residuals = self.target[rows] - self.predictions(unknowns, rows)
        normal = Normal.empty(len(rows), residuals.shape[1], unknowns.shape[1])
        solved = np.flatnonzero(np.isfinite(residuals.sum(axis=(1, 2))))

        @np.errstate(all="ignore")
        def work(share: slice) -> None:
            some = solved[share]
            normal[some] = self.equations(residuals[some], self.jacobians(unknowns[some], rows[some], near), rows[some])

        numbers = len(self.experiment.system.recorded) * unknowns.shape[1] * residuals.shape[2]
        for_each(work, list(batches(len(solved), numbers)))
        return normal


def _less_means(values: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Less the weighted mean of each `group` of samples, along the last axis."""
    from scipy import sparse

    members = sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    shares = np.broadcast_to(weight**2, values.shape).reshape(-1, len(group))
    means = (shares * values.reshape(shares.shape)) @ members / (shares @ members).clip(1e-300)
    return values - means[:, group].reshape(values.shape)
