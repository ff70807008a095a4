"""One noise model fitted to one channel, by restricted maximum likelihood in the linearised model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from pdedsl.estimate.model.arrangement import Arrangement
from pdedsl.estimate.noise import marginals
from pdedsl.estimate.noise.filters import Filter
from pdedsl.estimate.noise.spectra import SMOOTHNESS, Parameters, Spectra
from pdedsl.estimate.noise.weightings import Weightings
from pdedsl.estimate.normal import invert, log_determinant

# Under correlated noise a clipped reading is a gap where the fit lies this many deviations past the limit.
_OUT_OF_SIGHT = 1.0
# No sample weighs more than one that expects this many counts.
_FEWEST_COUNTS = 0.1
# The score tests are too rough for so few samples, and a fit takes up much of their noise.
FEW_SAMPLES = 30
CLIPPING = {"floor": -1, "ceiling": 1}


@dataclass(frozen=True)
class Channel:
    """The weighted samples, near the optimum. `residuals` are data less fit; `jacobian` is (unknown, sample)."""

    arrangement: Arrangement
    values: np.ndarray
    weight: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    # The normal equations of the prior and the other channels.
    matrix: np.ndarray
    gradient: np.ndarray
    # The least deviation that the solver's own error lets a sample have.
    floor: float
    # Whether each sensor's mean and each frame's mean have been taken off.
    levelled: tuple[bool, bool] = (False, False)
    # Whether the weights come from stated deviations.
    is_stated: bool = False

    @cached_property
    def resolution(self) -> float:
        return marginals.resolution_of(self.values)

    @cached_property
    def lowest_step(self) -> float:
        """What is under a limit of detection may be written as any lower number, and lie anywhere up to the next."""
        others = self.values[~self.is_at(-1)]
        return float(others.min() - self.values.min()) if len(others) else self.resolution

    @cached_property
    def is_rounded(self) -> bool:
        return marginals.are_rounded(self.values, self.resolution)

    @property
    def least_variance(self) -> float:
        """Of a sample where the noise falls with the level: what the solver and the last digit leave."""
        return max(10 * self.floor**2, self.is_rounded * self.resolution**2 / (2 * math.pi))

    @property
    def is_short(self) -> bool:
        """Whether its few samples must show by themselves how to weigh them."""
        return len(self.values) <= FEW_SAMPLES and not self.is_stated and not any(self.levelled)

    @cached_property
    def draws(self) -> np.ndarray:
        return np.random.default_rng(0).uniform(1e-9, 1, len(self.values))

    def is_at(self, way: int) -> np.ndarray:
        """The readings at the top (1) or the bottom (-1) of the range."""
        return way * self.values == (way * self.values).max()

    @cached_property
    def spectra(self) -> Spectra:
        return Spectra(self.arrangement.shape)

    @cached_property
    def is_levelled(self) -> np.ndarray:
        """The cosines that this has emptied."""
        found = np.zeros((self.arrangement.frames, self.arrangement.sensors), bool)
        found[0] |= self.levelled[0] and self.arrangement.frames > 1
        found[:, 0] |= self.levelled[1]
        return found.ravel()


@dataclass(frozen=True)
class NoiseModel:
    """`kinds` are what it has beside white noise. Those of `spectra` aside: level, counts, ceiling, floor, outliers and
    gains.
    """

    kinds: frozenset[str]
    # Of a weighted sample, without the gains.
    variance: float
    residuals: np.ndarray
    is_outlier: np.ndarray
    # The power and the floor of `level_dependence`.
    level: tuple[int, float] | None = None
    spectrum: Parameters = field(default_factory=dict)
    # The variance of a frame's gain.
    gain: float = 0.0

    @property
    def is_correlated(self) -> bool:
        return bool(self.spectrum or self.gain)

    @classmethod
    def white(cls, channel: Channel) -> NoiseModel:
        variance = max(float(np.mean((channel.residuals * channel.weight) ** 2)), channel.floor**2)
        return cls(frozenset(), variance, channel.residuals, np.zeros(len(channel.values), bool))


def _clipped_ways(model: NoiseModel) -> list[int]:
    return [way for kind, way in CLIPPING.items() if kind in model.kinds]


class Solved:
    """The linearised fit under one noise model, and that model's deviance: minus twice the log of its evidence.

    Clipped readings, and counts where none are expected, do not scatter as other samples do. Correlation is judged
    with seeded draws in their place, as randomised quantile residuals are.
    """

    def __init__(self, channel: Channel, model: NoiseModel) -> None:
        self.channel, self.signal = channel, channel.values - model.residuals
        self.scale, self._shares = self._scale(model)
        self.weight, self.working = channel.weight / self.scale * ~model.is_outlier, channel.residuals.copy()
        self.way = np.where(model.is_outlier, 0, sum(way * channel.is_at(way) for way in _clipped_ways(model)))
        self.count = -1.0 * channel.is_levelled.sum()
        if model.is_correlated:
            self.working += self._completed(model) - model.residuals
            self.weight[self.is_clipped & (self._beyond(model) > _OUT_OF_SIGHT)] = 0
            self.count += np.count_nonzero(self.weight)
        else:
            self.count += self._censor(model)
        self.filter = self._filter(model)
        self.white = self.filter(np.vstack([channel.jacobian, self.working]) * self.weight)
        sums = self.white @ self.white.T / model.variance
        matrix = channel.matrix + sums[:-1, :-1]
        self.covariance = invert(matrix)
        self.step = self.covariance @ (channel.gradient + sums[:-1, -1])
        self.left = self.white[-1] - self.step @ self.white[:-1]
        self.fitted = float((self.covariance * sums[:-1, :-1]).sum())
        variance = max(float(self.left @ self.left) / max(self.count - self.fitted, 0.5), channel.floor**2)
        residuals = channel.residuals - self.step @ channel.jacobian
        self.model, self._assumed = replace(model, variance=variance, residuals=residuals), model.variance
        self.deviance = self._of_samples() + log_determinant(matrix) - self.fitted * np.log(variance / model.variance)
        self.deviance += self.step @ (channel.matrix @ self.step - 2 * channel.gradient)
        # Noise that is larger than all of the data means that it and the fit have driven each other away.
        if not variance <= np.sum(channel.values**2 + channel.residuals**2) + channel.floor**2:
            self.deviance = np.inf

    @property
    def is_clipped(self) -> np.ndarray:
        return self.way != 0

    def _scale(self, model: NoiseModel) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's deviation relative to a typical one, with a floor; and its true variance over that one's."""
        channel, signal = self.channel, self.signal
        if "counts" in model.kinds:
            variances, least = signal.clip(0), _FEWEST_COUNTS * channel.resolution
        elif "level" in model.kinds and model.level:
            variances = abs(signal) ** model.level[0] + model.level[1] ** model.level[0]
            least = min(channel.least_variance / model.variance, 1.0) * variances.mean()
        else:
            return np.ones(len(signal)), np.ones(len(signal))
        floored = np.maximum(variances, least)
        return np.sqrt(floored / floored.mean()), variances / floored

    def deviations(self, model: NoiseModel) -> np.ndarray:
        """Of each sample by itself, in the data's units."""
        return np.sqrt(model.variance * (self.scale / self.channel.weight) ** 2 + model.gain * self.signal**2)

    def _beyond(self, model: NoiseModel) -> np.ndarray:
        """For clipped readings: by how many deviations the fit lies past the limit."""
        margin = np.where(self.way < 0, self.channel.lowest_step, self.channel.resolution) - self.channel.resolution / 2
        return (margin - self.way * model.residuals) / self.deviations(model)

    def _completed(self, model: NoiseModel) -> np.ndarray:
        """The residuals, with those draws."""
        if not self.way.any() and (self._shares == 1).all():
            return model.residuals
        deviations, chances, at = self.deviations(model), self.channel.draws, self.is_clipped
        completed = model.residuals + deviations * np.sqrt(1 - self._shares) * special.ndtri(chances)
        below = special.log_ndtr(self._beyond(model)[at]) + np.log(chances[at])
        completed[at] = -self.way[at] * deviations[at] * special.ndtri_exp(below)
        return completed

    def _censor(self, model: NoiseModel) -> float:
        """Gives clipped readings their working weight and residual. Returns how many samples all count as."""
        at = self.is_clipped
        beyond = self._beyond(model)[at]
        residual, information = marginals.censored(beyond)
        self.working[at] += self.way[at] * self.deviations(model)[at] * residual - model.residuals[at]
        self.weight[at] *= np.sqrt(information)
        return float(self._shares[~at & ~model.is_outlier].sum() + (information * residual * (residual + beyond)).sum())

    def _of_samples(self) -> float:
        """Minus twice the log-likelihood: of each sample by itself, and what their correlation gains."""
        channel, model, at = self.channel, self.model, self.is_clipped
        deviations, is_plain = self.deviations(model), ~at & ~model.is_outlier

        def normal(residuals: np.ndarray, deviations: np.ndarray) -> np.ndarray:
            return (residuals / deviations) ** 2 + np.log(2 * math.pi * (deviations / channel.resolution) ** 2)

        if "counts" in model.kinds:
            expected = channel.values - model.residuals
            each = marginals.poisson_deviances(channel.values / channel.resolution, expected / channel.resolution)
            deviations = np.sqrt(channel.resolution * np.maximum(self.signal, _FEWEST_COUNTS * channel.resolution))
        else:
            each = normal(model.residuals, deviations)
        total = each[is_plain].sum() - 2 * special.log_ndtr(self._beyond(model)[at]).sum()
        if "counts" not in model.kinds and channel.values.min() == 0:
            # However small its deviation, no 0 is more than certain.
            total -= normal(np.zeros(1), deviations[is_plain & (channel.values == 0)]).clip(max=0).sum()
        total -= channel.is_levelled.sum() * math.log(model.variance)
        if model.is_outlier.any():
            distances = abs(model.residuals[model.is_outlier]) / channel.resolution + 1
            total += marginals.outlier_deviance(distances, len(each))
        if model.is_correlated:
            used, completed = self.weight > 0, self.working - self.step @ channel.jacobian
            total += self.left @ self.left / model.variance + self.filter.log_determinant
            total += normal(np.zeros(1), math.sqrt(model.variance) / self.weight[used]).sum()
            total -= normal(completed[used], deviations[used]).sum()
        return float(total)

    def _filter(self, model: NoiseModel) -> Filter:
        spectrum = gain = None
        if model.spectrum:
            spectrum = self.channel.spectra.total(model.spectrum)
            spectrum = np.where(self.channel.is_levelled, np.inf, spectrum / spectrum.mean())
        if model.gain:
            gain = math.sqrt(model.gain / model.variance) * self.signal * self.weight
        return Filter(self.channel.arrangement, self.weight > 0, spectrum, gain)

    @cached_property
    def leverage(self) -> np.ndarray:
        """Of each whitened row."""
        return np.einsum("im,im->m", self.covariance @ self.white[:-1], self.white[:-1]) / self._assumed

    @property
    def innovations(self) -> np.ndarray:
        """The whitened residual at each sample."""
        if self.model.is_correlated:
            return self.filter.at_samples(self.left) * (self.weight > 0)
        return self._completed(self.model) * self.channel.weight / self.scale * ~self.model.is_outlier

    def frame_gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's least-squares gain less 1, and the sum of its squared weighted signal."""
        signal, left = self.filter.by_frame(np.array([self.signal, self._completed(self.model)]) * self.weight)
        power = (signal**2).sum(axis=1) + 1e-6 * self.model.variance
        return (signal * left).sum(axis=1) / power, power

    @np.errstate(all="ignore")
    def weightings(self, shapes: np.ndarray, least: float) -> Weightings:
        """Of the samples that are neither clipped nor outliers, if their variances had these (rival, sample) shapes."""
        channel, used = self.channel, ~self.is_clipped & ~self.model.is_outlier
        rows = np.vstack([channel.jacobian, channel.residuals]) * channel.weight
        return Weightings.of(rows[:, used], shapes[:, used], (channel.matrix, channel.gradient), least)

    def improved(self, kinds: frozenset[str]) -> NoiseModel:
        """The likeliest model of these kinds, were the residual to stay as it is. One part changes at a time."""
        channel, model = self.channel, replace(self.model, kinds=kinds)
        is_outlier = np.zeros(len(self.weight), bool)
        if "outliers" in kinds:
            deviation = self.deviations(model)
            standard = np.where(self.way * model.residuals < 0, 0, model.residuals / deviation)
            if "counts" in kinds:
                standard /= np.sqrt(
                    1 + channel.resolution / np.maximum(self.signal, _FEWEST_COUNTS * channel.resolution)
                )
            if "outliers" not in self.model.kinds:
                typical = (
                    np.median(abs(standard[~self.is_clipped]))
                    / 0.6745
                    / math.sqrt(max(0.1, 1 - self.fitted / self.count))
                )
                standard /= np.clip(typical, channel.floor / math.sqrt(model.variance), 1)
            is_outlier = marginals.find_outliers(channel.arrangement, standard)
        model = replace(model, is_outlier=is_outlier, gain=self._gain() if "gains" in kinds else 0.0)
        if "level" in kinds and channel.is_short and not kinds & {*SMOOTHNESS, "gains"}:
            levels, shapes = marginals.levels_of(channel.values - model.residuals)
            model = replace(model, level=levels[self.weightings(shapes, channel.least_variance).deviances.argmin()])
        elif "level" in kinds:
            used = (self.weight > 0) & ~is_outlier
            is_drawn = self.is_clipped | self.model.is_correlated
            residuals = np.where(is_drawn, self.innovations * self.scale, model.residuals * channel.weight)
            model = replace(model, level=marginals.level_dependence(residuals[used], self.signal[used]))
        correlated = [kind for kind in SMOOTHNESS if kind in kinds]
        if not correlated:
            return replace(model, spectrum={})
        spectrum = self._spectrum(correlated)
        return replace(model, spectrum=spectrum, variance=float(channel.spectra.total(spectrum).mean()))

    def _gain(self) -> float:
        gains, power = self.frame_gains()
        signal = self.filter.by_frame(self.signal * self.weight)
        along = np.einsum("ifp,fp->if", self.filter.by_frame(self.channel.jacobian * self.weight), signal) / power
        noise = self.model.variance / power
        free = (1 - np.einsum("if,if->f", self.covariance @ along, along) / (noise + self.model.gain)).clip(0.01)
        candidates = np.geomspace(0.01 * noise.min(), max(10 * np.average(gains**2, weights=power), noise.min()), 40)
        totals = candidates[:, None] + noise
        return float(candidates[(np.log(totals) @ free + (gains**2 / totals).sum(axis=1)).argmin()])

    def _spectrum(self, kinds: list[str]) -> Parameters:
        channel, before = self.channel, dict(self.model.spectrum) or {"white": np.zeros(1)}
        if self.filter.spectrum is None:
            flat = replace(self.filter, spectrum=np.where(channel.is_levelled, np.inf, 1.0))
            left = self.left if self.model.gain else self.filter.by_frame(self.innovations).ravel()
            white = flat.to_cosines(np.vstack([self.white[:-1], left]))
            leverage = np.einsum("im,im->m", self.covariance @ white[:-1], white[:-1]) / self._assumed
            squares, shares = white[-1] ** 2 * ~channel.is_levelled, flat.shares - leverage
        else:
            squares = self.left**2 * np.where(channel.is_levelled, 0, self.filter.spectrum)
            shares = self.filter.shares - self.leverage
        shares = shares.clip(1e-6) * ~channel.is_levelled
        rescale = math.log(self.model.variance / channel.spectra.total(before).mean())
        before = {kind: np.r_[logs[0] + rescale, logs[1:]] for kind, logs in before.items()}
        return channel.spectra.fit(kinds, before, squares, shares, channel.floor**2)


@np.errstate(all="ignore")
def fit_kinds(before: Solved, kinds: frozenset[str]) -> Solved:
    """Alternates between the noise and the linearised fit until neither gains, or they drive each other away."""
    solved, best = before, None
    for _ in range(8):
        solved = Solved(solved.channel, solved.improved(kinds))
        gain = np.inf if best is None else best.deviance - solved.deviance
        if not gain > -len(solved.weight):
            break
        # Working weights follow the fit, so for them the last turn is the right one, whatever its deviance.
        best = solved if best is None or gain > 0 or kinds & {"level", "counts", "ceiling", "floor"} else best
        if abs(gain) < 0.5 or not kinds:
            break
    assert best is not None
    return best
