"""What a fit found out about the instruments: outliers, glitching sensors and offsets."""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.refine import Refined


def are_clustered(refined: Refined, dropped: np.ndarray) -> bool:
    """Whether outliers lie at several neighbouring sensors, as faults of the instruments would not."""
    points, point = refined.experiment.data.points, refined.experiment.point[dropped.any(axis=0)]
    if len(point) < 8 or np.bincount(point).max() > 0.7 * len(point):
        return False
    low, high = np.quantile(points[point], [0.15, 0.85], axis=0)
    return bool(((points >= low) & (points <= high)).all(axis=1).mean() < 0.15 ** points.shape[1] * 0.7)


def offset_note(refined: Refined, signal: int) -> str:
    experiment, which = refined.experiment, np.array([signal])
    gap = (
        experiment.values[which]
        - refined.shooting.predictions(refined.optimum.unknowns[which], which)
        - refined.residuals[which]
    )[0, 0]
    offsets = gap[np.unique(experiment.point, return_index=True)[1]]
    return "sensor offsets: " + ", ".join(f"{offset:.3g}" for offset in offsets[:20]) + ", ..." * (len(offsets) > 20)


def outlier_note(refined: Refined, dropped: np.ndarray, signal: int) -> str:
    experiment = refined.experiment
    point, data = experiment.point, experiment.data
    lost = np.bincount(point, dropped.any(axis=0))
    broken = np.flatnonzero((lost >= 4) & (lost >= 0.1 * np.bincount(point)))
    state, sample = np.unravel_index(np.argmax(abs(refined.residuals[signal]) * dropped), dropped.shape)

    def place(index: int) -> str:
        return ", ".join(f"{name} = {value:g}" for name, value in zip(data.axes, data.points[index], strict=True))

    time = data.times[:: experiment.system.direction][experiment.frame[sample]]
    note = f"left out {dropped.sum():,} outliers, the largest at t = {time:g}, {place(point[sample])}"
    return note + "".join(f"; the sensor at {place(index)} glitches" for index in broken[:5])
