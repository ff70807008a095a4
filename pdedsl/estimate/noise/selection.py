"""Chooses the simplest noise model that the evidence supports."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from pdedsl.estimate.model.measurements import FEWEST_CLIPPED
from pdedsl.estimate.noise import marginals
from pdedsl.estimate.noise.likelihood import CLIPPING, FEW_SAMPLES, Channel, NoiseModel, Solved, fit_kinds
from pdedsl.estimate.noise.screening import chances
from pdedsl.estimate.noise.spectra import SMOOTHNESS

# The chance that white noise is given a kind that it has not.
FALSE_ALARM = 0.01
# Sensors or frames below this number cannot show that they err independently.
ENOUGH = 5
# Where a smooth error is this share of the residual, the kind of the rest changes no weight and no interval.
_DOMINANT = 0.95

# The chi-squared of a step that is sure to be followed by a new choice.
_FAR_OFF = 25.0

_SUGGESTED = {
    "time": ("time", "smooth"),
    "space": ("space", "blur", "smooth", "rows", "columns"),
    "slow": ("smooth",),
    "offsets": ("offsets", "smooth"),
    "gains": ("gains", "smooth"),
    "spikes": ("outliers",),
    "level": ("level", "counts"),
}
_RIVALS = ({"level", "counts"}, {"counts", "floor"}, {"counts", "ceiling"}, {"space", "blur"})


def select(channel: Channel, before: NoiseModel | None) -> Solved:
    """Adds the kind that gains most, for as long as one repays its parameters, and drops any that no longer does."""
    tried = {frozenset[str](): (best := fit_kinds(Solved(channel, NoiseModel.white(channel)), frozenset()))}
    if before is not None and before.kinds:
        best = tried[before.kinds] = fit_kinds(
            Solved(channel, replace(before, residuals=channel.residuals)), before.kinds
        )

    def attempt(kinds: frozenset[str]) -> Solved:
        if kinds not in tried:
            tried[kinds] = fit_kinds(best, kinds)
        return tried[kinds]

    for _ in range(8):
        kinds = best.model.kinds
        options = [kinds, *(kinds - {kind} for kind in sorted(kinds))]
        for kind in _candidates(best):
            rivals = {other for pair in _RIVALS if kind in pair for other in pair}
            options.append(kinds - rivals | {kind})
        if "offsets" in kinds and before is not None:
            options.append(kinds - {"offsets"} | {"smooth"})
        winner = min(map(attempt, options), key=_score)
        offsets = tried.get(kinds | {"offsets"})
        if before is None and "smooth" in winner.model.kinds and offsets and _goes_first(offsets, winner, best):
            return offsets
        if winner is best:
            break
        best = winner
    return best


def _goes_first(offsets: Solved, smooth: Solved, plain: Solved) -> bool:
    """Where offsets have pulled a fit far off, what its linearisation leaves looks like an error of the equation. If
    they explain nearly all, they are fitted first, and the choice is made again there.
    """
    step = ((offsets.step @ offsets.white[:-1]) ** 2).sum() / offsets.model.variance
    is_enough = offsets.channel.arrangement.sensors >= ENOUGH and step > _FAR_OFF
    return bool(is_enough and plain.deviance - offsets.deviance > _DOMINANT * (plain.deviance - smooth.deviance))


def _score(solved: Solved) -> float:
    """The deviance, with what chance alone could have gained for each kind's parameters."""
    spectra, score = solved.channel.spectra, solved.deviance
    for kind in solved.model.kinds:
        parameters = 1 + len(spectra.directions(kind)) if kind in SMOOTHNESS else 1
        # The outliers' deviance has their share integrated out, and so holds its own price.
        score += 1 if kind == "outliers" else special.chdtri(parameters, 2 * FALSE_ALARM)
    return float(np.nan_to_num(score, nan=np.inf))


def _has_false_zeros(solved: Solved) -> bool:
    """Whether the lowest readings are exactly 0 where the fit is clearly not. One is enough to suggest a limit."""
    channel, is_zero = solved.channel, solved.channel.values == 0
    if channel.values.min() != 0 or np.count_nonzero(~is_zero) <= ENOUGH:
        return False
    typical = np.median(abs(channel.residuals * channel.weight / solved.scale)[~is_zero]) / 0.6745
    errors = (channel.residuals * channel.weight / solved.scale)[is_zero]
    return bool(errors.min() < special.ndtri(FALSE_ALARM) * max(typical, channel.floor))


def _candidates(solved: Solved) -> list[str]:
    channel, kinds, arrangement = solved.channel, solved.model.kinds, solved.channel.arrangement
    counts, fitted = np.array([np.count_nonzero(solved.innovations)]), np.array([solved.fitted])
    signal = solved.signal * (solved.weight > 0)
    found = chances(arrangement, solved.innovations[None], signal[None], counts, fitted)
    failed = {test for test, chance in found.items() if chance[0] < 2 * FALSE_ALARM}
    wanted = {kind for test in failed for kind in _SUGGESTED[test]}
    if counts[0] <= FEW_SAMPLES or kinds & {*SMOOTHNESS, "gains"}:
        wanted.add("smooth")
    if channel.is_short:
        wanted.add("level")
    if {"time", "space"} <= failed or "smooth" in kinds:
        wanted.add("both")
    if "level" in kinds:
        wanted.add("counts")
    for kind, way in CLIPPING.items():
        if FEWEST_CLIPPED <= np.count_nonzero(channel.is_at(way)) < len(channel.values) - ENOUGH:
            wanted.add(kind)
    if _has_false_zeros(solved):
        wanted.add("floor")
    if "smooth" in kinds:
        spectrum = solved.model.spectrum
        if channel.spectra.total(spectrum, ["smooth"]).sum() > _DOMINANT * channel.spectra.total(spectrum).sum():
            wanted &= {"outliers", *CLIPPING}
    has_series, has_profiles = arrangement.frames >= ENOUGH, max(arrangement.shape[1:]) >= ENOUGH
    is_possible = {
        "time": has_series,
        "space": has_profiles and arrangement.is_simultaneous,
        "blur": has_profiles and arrangement.is_simultaneous,
        **dict.fromkeys(("rows", "columns"), len(arrangement.shape) == 3 and min(arrangement.shape) >= ENOUGH),
        "both": has_series and arrangement.sensors > 1,
        "offsets": min(arrangement.frames, arrangement.sensors) > 1 and not channel.levelled[0],
        "gains": min(arrangement.frames, arrangement.sensors) > 2 and arrangement.is_simultaneous,
        "counts": "counts" in wanted and marginals.are_counts(channel.values, channel.resolution),
    }
    return sorted(kind for kind in wanted - kinds if is_possible.get(kind, True))
