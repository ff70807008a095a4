"""Readings whose last digit is coarser than their noise. Each says only that the value lay within half a step of it.

On a plateau the error of rounding is the same in all samples, so it neither averages away nor is the equation's.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from pdedsl.estimate.noise import marginals
from pdedsl.estimate.noise.findings import CRYING_WOLF, Noise
from pdedsl.estimate.noise.likelihood import Channel, NoiseModel, Solved, fit_kinds
from pdedsl.estimate.noise.screening import chances
from pdedsl.estimate.normal import invert, log_determinant

# Deviations, in steps. From half a step on, the error of rounding is white noise like the rest.
_DEVIATIONS = np.geomspace(0.5, 0.01, 18)
# A sample far inside its step says nothing, but still counts as read.
_LEAST_INFORMATION = 1e-12


def rounded_noise(channel: Channel, samples: np.ndarray) -> Noise | None:
    """None unless rounding explains the residual better than counts do, and leaves no pattern."""
    if not channel.is_rounded or any(channel.levelled) or np.ptp(channel.weight) > 0:
        return None
    white = fit_kinds(Solved(channel, NoiseModel.white(channel)), frozenset())
    if white.model.variance > channel.resolution**2 * (_DEVIATIONS[0] ** 2 + 1 / 12):
        return None
    fits, step = list[_Rounded](), white.step
    for deviation in (deviation for deviation in _DEVIATIONS * channel.resolution if deviation > channel.floor):
        fit = _Rounded(channel, deviation, step).at_optimum()
        if fits and not (fit.is_regular and fit.deviance < fits[-1].deviance + 1):
            break
        fits, step = [*fits, fit], fit.step
    # White noise is no rival: under half a step its density gives a reading a chance of over 1.
    least, of_counts = min((fit.deviance for fit in fits), default=math.inf), math.inf
    if marginals.are_counts(channel.values, channel.resolution):
        of_counts = fit_kinds(white, frozenset({"counts"})).deviance
    if not least < of_counts:
        return None
    # The largest deviation that the likelihood cannot tell from the best, as few samples may show it.
    best = next(fit for fit in fits if fit.deviance < least + 1)
    return None if best.has_pattern() else best.as_noise(samples)


class _Rounded:
    """The linearised fit after a step, where noise of this deviation is added before rounding."""

    def __init__(self, channel: Channel, deviation: float, step: np.ndarray) -> None:
        self.channel, self.deviation, self.step = channel, deviation, step
        self.residuals = channel.residuals - step @ channel.jacobian
        # By symmetry the noise lies between these, in deviations, and the tail that matters is the lower one.
        self.low, self.high = (np.array([[-0.5], [0.5]]) * channel.resolution - abs(self.residuals)) / deviation
        below = special.log_ndtr(self.high)
        self.logs = below + np.log1p(-np.exp(special.log_ndtr(self.low) - below))
        at_low, at_high = (np.exp(-(end**2) / 2 - self.logs) / math.sqrt(2 * math.pi) for end in (self.low, self.high))
        # The noise's mean given the reading, and the share of its variance that the reading takes away.
        self.mean = np.sign(self.residuals) * (at_high - at_low)
        self.information = (self.mean**2 + self.high * at_high - self.low * at_low).clip(_LEAST_INFORMATION, 1)
        self.sums = (channel.jacobian * self.information) @ channel.jacobian.T / deviation**2
        self.cost = -2 * self.logs.sum() + step @ (channel.matrix @ step - 2 * channel.gradient)
        self.deviance = float(self.cost + log_determinant(channel.matrix + self.sums))

    def at_optimum(self) -> _Rounded:
        """By Newton's method; the cost is convex."""
        fit, channel = self, self.channel
        for _ in range(20):
            gradient = channel.gradient - channel.matrix @ fit.step + channel.jacobian @ fit.mean / fit.deviation
            move = invert(channel.matrix + fit.sums) @ gradient
            trials = (_Rounded(channel, fit.deviation, fit.step + move / 2**k) for k in range(8))
            if gradient @ move < 0.01 or not (better := next((new for new in trials if new.cost < fit.cost), None)):
                break
            fit = better
        return fit

    @property
    def is_regular(self) -> bool:
        """Whether the fit is surer than the steps' edges are sharp, so that its curvature tells its errors."""
        jacobian = self.channel.jacobian
        variances = ((invert(self.channel.matrix + self.sums) @ jacobian) * jacobian).sum(axis=0)
        return bool(variances.mean() < self.deviation**2)

    def has_pattern(self) -> bool:
        """Judged with seeded draws of the noise before rounding."""
        channel = self.channel
        below = np.logaddexp(special.log_ndtr(self.low), self.logs + np.log(channel.draws))
        drawn = np.where(self.residuals > 0, -1, 1) * special.ndtri_exp(below)
        counts, signal = np.array([len(drawn)]), channel.values - self.residuals
        found = chances(channel.arrangement, drawn[None], signal[None], counts, 0 * counts)
        return bool(np.min(list(found.values())) < CRYING_WOLF)

    def as_noise(self, samples: np.ndarray) -> Noise:
        """With the weights and targets whose sum of squares has the likelihood's slope and curvature."""
        channel, working = self.channel, self.mean / self.information
        target = channel.values - self.residuals + self.deviation * working
        fitted = float((invert(channel.matrix + self.sums) * self.sums).sum())
        count = fitted + max(float(self.mean @ working), 1)
        model = replace(NoiseModel.white(channel), variance=self.deviation**2)
        words = f"white, {self.deviation:.2g}; rounded to {channel.resolution:.3g}"
        return Noise(samples, np.sqrt(self.information), target, None, count, model.variance, model, samples[:0], words)
