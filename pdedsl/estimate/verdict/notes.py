"""What a fit found out about the instruments and the bounds, in words."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdedsl.estimate.model.heads import Heads
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.noise.findings import Noise
from pdedsl.estimate.optimise.refinement import Fit


def noise_in_words(fit: Fit) -> Callable[[int], str]:
    """For each row. It keeps none of the fit's large arrays."""
    channels, deviations = fit.experiment.channels, np.sqrt(fit.posterior.variance)
    chosen = {key: noise.words for key, noise in fit.posterior.noises.items()}
    is_solvers = (fit.rms < SOLVER_LEVEL * fit.experiment.spread) & (fit.pattern > 0)
    is_solvers |= fit.posterior.variance <= fit.posterior.least_variance
    has_none, is_read = np.isinf(fit.misfit), fit.posterior.counts > 0
    shares, stated = fit.experiment.data.shares, fit.experiment.stated

    def of_channel(row: int, channel: int) -> str:
        plain = "under the solver's error" if is_solvers[row, channel] else f"white, {deviations[row, channel]:.2g}"
        if (share := shares.get(channels[channel])) and not is_solvers[row, channel]:
            plain = f"proportional, {100 * share * deviations[row, channel] / stated[row, channel]:.2g}%"
        words = chosen.get((row, channel), plain)
        if share and words.startswith("white"):
            return "; ".join([plain, *words.split("; ")[1:]])
        return words

    def of_row(row: int) -> str:
        if has_none[row]:
            return ""
        if len(channels) == 1:
            return of_channel(row, 0)
        return ". ".join(
            f"{name}: {of_channel(row, channel)}" for channel, name in enumerate(channels) if is_read[row, channel]
        )

    return of_row


def outlier_note(fit: Fit, row: int, channel: int, outliers: np.ndarray) -> str:
    experiment = fit.experiment
    point, data = experiment.point, experiment.data
    axes = experiment.family.measurable[experiment.channels[channel].partition(".")[0]]
    lost = np.bincount(point[outliers], minlength=len(data.points))
    broken = np.flatnonzero((lost >= 4) & (lost >= 0.25 * np.bincount(point, minlength=len(data.points))))
    largest = outliers[abs(experiment.values - fit.predicted)[row, channel, outliers].argmax()]

    def place(index: int) -> str:
        pairs = zip(data.axes, data.points[index], strict=True)
        return ", ".join(f"{name} = {value:g}" for name, value in pairs if name in axes)

    time = data.times[:: experiment.system.direction][experiment.frame[largest]]
    when = "" if experiment.family.steady else f"t = {time:g}, "
    note = (
        f"left out {len(outliers):,} outlier{'s' * (len(outliers) > 1)}, the largest at {when}{place(point[largest])}"
    )
    return note.removesuffix(", ") + "".join(f"; the sensor at {place(index)} glitches" for index in broken[:5] if axes)


def doubted_note(heads: Heads, values: np.ndarray, noise: Noise) -> str:
    assert noise.other is not None
    others = ", ".join(f"{name} = {values[k] + noise.other[k]:.4g}" for name, k in heads.constants.items())
    advice = "; --sensor-offsets asserts that offsets are real" * ("offset" in noise.doubted)
    return f"with {noise.doubted}, {others}; so few cannot show that the instrument is at fault{advice}"


def offset_note(fit: Fit, row: int) -> str:
    gaps = (fit.experiment.values[row] - fit.predicted[row] - fit.residuals[row])[0]
    used = np.flatnonzero(fit.posterior.weight[row, 0])
    offsets = gaps[used[np.unique(fit.experiment.point[used], return_index=True)[1]]]
    return "sensor offsets: " + ", ".join(f"{offset:.3g}" for offset in offsets[:20]) + ", ..." * (len(offsets) > 20)


def bound_notes(heads: Heads, values: np.ndarray, is_stuck: np.ndarray) -> list[str]:
    notes = []
    for unknown in heads.unknowns:
        part = heads.layout.slices[unknown.name]
        is_lower = values[part] - unknown.lower < unknown.upper - values[part]
        for word, bound, there in (("lower", unknown.lower, is_lower), ("upper", unknown.upper, ~is_lower)):
            if (is_stuck[part] & there).any():
                places = " in places" * bool(unknown.arguments)
                notes.append(f"{unknown.name} is stuck at its {word} bound, {bound:g}{places}")
    return notes


def open_end_notes(heads: Heads, intervals: np.ndarray) -> list[str]:
    return [
        f"the data give {name} no {word} limit"
        for name, place in heads.constants.items()
        for word, end in zip(("lower", "upper"), intervals[place], strict=True)
        if np.isinf(end)
    ]
