"""Tells the instrument's part of a chosen noise model from the equation's error, and says both in words.

Flexible noise must not swallow physics. Where part of the residual is the equation's, the fit keeps plain weights, and
the rest of the model only widens the intervals.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pdedsl.estimate.noise import marginals
from pdedsl.estimate.noise.filters import Filter
from pdedsl.estimate.noise.likelihood import CLIPPING, NoiseModel, Solved, fit_kinds
from pdedsl.estimate.noise.selection import ENOUGH
from pdedsl.estimate.noise.spectra import LEVEL_ALONG, SMOOTHNESS
from pdedsl.estimate.normal import Z_95

# Correlation is the instrument's where it is this many times shorter than the signal's own scale, and so many will
# do where sensors err independently.
_SHORTER = (5.0, 3.0)
# Neighbours that are less correlated than this count as independent.
_FAINT = 0.1
_FEWEST_LEFT = 10
# The chance that noise is taken for an error of the equation.
CRYING_WOLF = 1e-3


@dataclass(frozen=True)
class Noise:
    """Of one channel of one signal. Arrays hold the `samples` alone."""

    samples: np.ndarray
    weight: np.ndarray
    # The data, or what stands for a clipped reading.
    target: np.ndarray
    filter: Filter | None
    count: float
    variance: float
    # The whole model, from which the next choice begins.
    model: NoiseModel
    outliers: np.ndarray
    words: str
    # The degrees of freedom of the variance that it gives the constants, where they are fewer than the samples'.
    freedom: float = math.inf
    # The equation's error: its RMS in the data's units, and its chi-squared.
    pattern: float = 0.0
    strain: float = 0.0
    # What noise that the weights ignore adds to the covariance of the gradient.
    excess: np.ndarray | None = None
    # How far the unknowns would move under the whole model; and its term that may be the instrument's, if it has one.
    other: np.ndarray | None = None
    doubted: str = ""

    def spread_out(self, count: int) -> np.ndarray:
        """The weight and the target of all `count` samples."""
        arrays = np.zeros((2, count))
        arrays[:, self.samples] = self.weight, self.target
        return arrays


def findings(solved: Solved, samples: np.ndarray, constants: list[int], has_functions: bool) -> Noise:
    model, arrangement = solved.model, solved.channel.arrangement
    hints = [kind for kind in model.spectrum if not _is_instruments(solved, kind)]
    errors = hints if hints and _is_beyond_doubt(solved, hints) else []
    trend = _trend_of_gains(solved) if model.gain else 0.0
    doubted = {"offsets"} if arrangement.sensors < ENOUGH else set[str]()
    doubted = (doubted | ({"gains"} if arrangement.frames < ENOUGH else set())) & model.kinds
    whole = replace(_as_noise(solved, samples, errors), freedom=_freedom(solved, constants))
    if not (hints or trend or doubted):
        return replace(whole, excess=_doubt_of_level(solved, constants))

    marginal = model.kinds - {*SMOOTHNESS, "gains"}
    plain = fit_kinds(solved, marginal)
    pattern = _pattern(solved, plain, errors, trend)
    if "level" in marginal and 2 * np.mean((pattern * plain.weight) ** 2) > plain.model.variance:
        # Where the equation's error outweighs the noise, the noise's level says nothing of how far to trust a sample.
        plain = fit_kinds(plain, marginal - {"level"})
        pattern = _pattern(solved, plain, errors, trend)
    other, reach = solved.step - plain.step, Z_95 * np.sqrt(np.diag(plain.covariance))
    is_moved = bool(doubted) and (abs(other) > reach)[constants].any()
    if not (hints or trend or is_moved):
        return whole
    strain = float(((pattern * plain.weight) ** 2).sum() / plain.model.variance)
    noise = replace(_as_noise(plain, samples, []), model=model, words=whole.words, freedom=whole.freedom)
    noise = replace(noise, pattern=float(np.sqrt(np.mean(pattern**2))), strain=strain)
    noise = replace(noise, excess=_excess(solved, plain, errors, max(0.0, 1 - strain / plain.count)))
    if errors and has_functions:
        noise = _with_fewer_samples(noise, plain, _inflation(solved, plain))
    if errors or trend:
        return replace(noise, other=other, freedom=math.inf)
    if not is_moved:
        return replace(noise, other=other)
    return replace(
        noise, other=other, doubted="an offset for each sensor" if "offsets" in doubted else "a gain for each frame"
    )


def _doubt_of_level(solved: Solved, constants: list[int]) -> np.ndarray | None:
    """Few samples seldom show how noise follows the level, so the intervals allow for each way that they leave open.

    Gives what that adds to the covariance of the gradient, if it is noticeable.
    """
    channel, model = solved.channel, solved.model
    if not channel.is_short or model.is_correlated or "counts" in model.kinds:
        return None
    shapes = marginals.levels_of(solved.signal)[1]
    # Before the data, white noise is as likely as all others together.
    priors, shapes = np.r_[len(shapes), np.ones(len(shapes))], np.vstack([np.ones(shapes.shape[1]), shapes])
    matrix = channel.matrix + solved.white[:-1] @ solved.white[:-1].T / model.variance
    return solved.weightings(shapes, channel.least_variance).excess(priors, solved.step, matrix, constants)


def _inflation(solved: Solved, plain: Solved) -> float:
    """How many samples of the plain fit's residual count as one, for what that fit determines."""
    spectrum, cosines = solved.channel.spectra.total(solved.model.spectrum), solved.filter.to_cosines(plain.white[:-1])
    leverage = np.einsum("im,im->m", plain.covariance @ cosines, cosines) + 1e-300
    return float(
        np.clip(np.average(spectrum, weights=leverage) / spectrum.mean(), 1, max(1, plain.count / _FEWEST_LEFT))
    )


def _with_fewer_samples(noise: Noise, plain: Solved, inflation: float) -> Noise:
    """If every sample counted in full, the evidence would bend an unknown function to follow the equation's error."""
    assert noise.excess is not None
    count = plain.fitted + (plain.count - plain.fitted) / inflation
    scaled = replace(noise, count=count, variance=noise.variance * inflation, strain=noise.strain / inflation)
    return replace(scaled, excess=np.zeros_like(noise.excess))


def _as_noise(solved: Solved, samples: np.ndarray, errors: list[str]) -> Noise:
    model, channel = solved.model, solved.channel
    target = channel.values + solved.working - channel.residuals
    whitening = solved.filter if model.is_correlated else None
    outliers, words = samples[model.is_outlier], _in_words(solved, errors)
    return Noise(samples, solved.weight, target, whitening, solved.count, model.variance, model, outliers, words)


def _is_instruments(solved: Solved, kind: str) -> bool:
    """Whether enough frames show it to be independent between them, or it is far rougher than the signal.

    That sensors err independently says less: what a fit leaves of a smooth error changes sign from one to the next.
    """
    arrangement, spectra = solved.channel.arrangement, solved.channel.spectra
    if kind in ("white", "offsets"):
        return True
    power, directions = spectra.part(kind, solved.model.spectrum[kind]), spectra.directions(kind)
    is_independent = [
        count >= ENOUGH and (way not in directions or spectra.correlation(power, way) < _FAINT)
        for way, count in enumerate((arrangement.frames, arrangement.sensors))
    ]
    if is_independent[0] or (is_independent[1] and 0 not in directions):
        return True
    way = directions[0]
    placed = arrangement.place(solved.channel.values - solved.channel.residuals)
    is_there = arrangement.place(np.ones(len(solved.weight), bool))
    axes = [0] if way == 0 else range(1, placed.ndim)
    pairs = [(np.diff(placed, axis=k), np.delete(is_there, 0, k) & np.delete(is_there, -1, k)) for k in axes]
    steps = np.concatenate([step[is_pair] for step, is_pair in pairs])
    # The signal is the fit and this part together: a fit that misses a pulse is smooth, though its data are not.
    scale = np.mean((solved.scale / solved.channel.weight) ** 2)
    own, variance = scale * spectra.steps(power, way), scale * power.mean()
    roughness = (steps @ steps / max(1, len(steps)) + own) / (placed[is_there].var() + variance)
    return bool(own / variance > _SHORTER[is_independent[1]] ** 2 * roughness)


def _is_beyond_doubt(solved: Solved, errors: list[str]) -> bool:
    """A weaker hint of an error keeps the plain weights too, but widens the intervals only as noise does."""
    parameters = sum(len(solved.model.spectrum[kind]) for kind in errors)
    gain = fit_kinds(solved, solved.model.kinds - set(errors)).deviance - solved.deviance
    return bool(gain > special.chdtri(parameters, 2 * CRYING_WOLF))


def _trend_of_gains(solved: Solved) -> float:
    """The share of the gains' variance that runs on from frame to frame, where that is more than chance."""
    gains, power = solved.frame_gains()
    gains = gains / np.sqrt(solved.model.gain + solved.model.variance / power)
    correlation = gains[1:] @ gains[:-1] / (gains @ gains)
    return (
        float(correlation)
        if (correlation + 1 / len(gains)) * math.sqrt(len(gains)) > -special.ndtri(CRYING_WOLF)
        else 0.0
    )


def _pattern(solved: Solved, plain: Solved, errors: list[str], trend: float) -> np.ndarray:
    """The part of the plain fit's residual at each sample that is the equation's error."""
    weight, pattern = plain.channel.weight / plain.scale, np.zeros(len(plain.weight))
    if errors:
        spectra, parameters = solved.channel.spectra, solved.model.spectrum
        share = spectra.total(parameters, errors) / spectra.total(parameters)
        cosines = replace(solved.filter, is_present=~plain.model.is_outlier, gain=None).transform(
            plain.innovations[None]
        )[0]
        pattern += solved.filter.at_samples(np.sqrt(share) * cosines) / weight
    if trend:
        gains = plain.frame_gains()[0][solved.channel.arrangement.cells // solved.channel.arrangement.sensors]
        pattern += math.sqrt(trend) * gains * plain.signal
    return pattern


def _excess(solved: Solved, plain: Solved, errors: list[str], share: float) -> np.ndarray:
    """J'(C - I)J of the plain fit, where the instrument's noise C is this `share` of its residual."""
    model, spectra, variance = solved.model, solved.channel.spectra, plain.model.variance
    jacobian = plain.white[:-1]
    covariance = share * jacobian @ jacobian.T
    if model.spectrum:
        spectrum = spectra.total(model.spectrum, [kind for kind in model.spectrum if kind not in errors])
        cosines = solved.filter.to_cosines(jacobian)
        covariance = share * (cosines * spectrum / spectrum.mean()) @ cosines.T
    if model.gain:
        signal = plain.filter.by_frame(plain.signal * plain.weight)
        along = np.einsum("ifp,fp->if", jacobian.reshape(len(jacobian), *signal.shape), signal)
        covariance = covariance + model.gain / variance * along @ along.T
    return (covariance - jacobian @ jacobian.T) / variance


def _freedom(solved: Solved, constants: list[int]) -> float:
    """Satterthwaite's, for the constant whose variance is least certain."""
    model, freedom = solved.model, math.inf
    if model.gain:
        freedom = max(2.0, solved.channel.arrangement.frames - len(constants))
    if model.spectrum and constants:
        slopes = solved.channel.spectra.slopes(model.spectrum)[1]
        information = (slopes * (solved.filter.shares - solved.leverage).clip(0)) @ slopes.T
        influence = (solved.covariance[constants] @ solved.white[:-1]) ** 2 / model.variance
        changes = influence @ slopes.T / (np.diag(solved.covariance)[constants, None] + 1e-300)
        doubt = np.einsum("ci,ic->c", changes, np.linalg.solve(information + 0.1 * np.eye(len(slopes)), changes.T))
        freedom = min(freedom, max(2.0, 1 / (doubt.max() + 1e-300)))
    return freedom


def _in_words(solved: Solved, errors: list[str]) -> str:
    model, channel = solved.model, solved.channel
    spectra, kinds, deviation = channel.spectra, model.kinds, math.sqrt(model.variance)
    steady = [kind for kind in model.spectrum if kind not in (*errors, *LEVEL_ALONG)]
    if model.spectrum:
        deviation *= math.sqrt(spectra.total(model.spectrum, steady).mean() / spectra.total(model.spectrum).mean())
    ways = sorted({way for kind in steady for way in spectra.directions(kind)})
    first = "correlated in " + " and ".join(("time", "space")[way] for way in ways) if ways else "white"
    size, highest = f"{deviation:.2g}", abs(solved.signal).argmax()
    if "counts" in kinds:
        first, size = f"counts, {first}".removesuffix(", white"), ""
    elif "level" in kinds and model.level:
        top = deviation * solved.scale[highest]
        name = "proportional" if model.level[0] == 2 else "rising with the level"
        first = f"{name}, {first}".removesuffix(", white")
        size = f"{100 * top / abs(solved.signal[highest]):.2g}%" if model.level[0] == 2 else f"up to {top:.2g}"
    words = [f"{first}, {size}" if size else first]
    for kind in (kind for kind in LEVEL_ALONG if kind in kinds):
        offsets = spectra.total(model.spectrum, [kind]).mean() / spectra.total(model.spectrum).mean()
        each = "sensor" if kind == "offsets" else f"{kind.removesuffix('s')} of a frame"
        words.append(f"an offset for each {each}, {math.sqrt(offsets * model.variance):.2g}")
    if model.gain:
        words.append(f"a gain for each frame, {100 * math.sqrt(model.gain):.2g}%")
    words += [
        f"clipped at {channel.values[channel.is_at(way)][0]:.4g}" for kind, way in CLIPPING.items() if kind in kinds
    ]
    if count := int(model.is_outlier.sum()):
        words.append(f"{count:,} outlier{'s' * (count > 1)}")
    return "; ".join(words)
