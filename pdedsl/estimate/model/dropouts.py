"""Readings that a logger writes when it has none: a run of one value, such as 0 or -127, far from all others.

And those of a dead pixel.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.estimate.model.measurements import FEWEST_CLIPPED

# They lie this many times farther from the next reading than those next ones do from each other.
_APART, _NEXT = 10.0, 8
_MOST = 0.1
# Fewer equal readings may be chance.
_FRAMES = 6


def without_dropouts(data: Observations) -> Observations:
    """A sensor that clips comes up to its limit, and a state of rest begins or ends the record.

    A dropout does neither.
    """
    values, notes = dict(data.values), []
    for name, array in data.values.items():
        for way in (-1, 1) if np.isrealobj(array) and len(data.times) > _NEXT else ():
            extreme = way * np.fmax.reduce(way * array, axis=1, keepdims=True)
            counts = np.count_nonzero(array == extreme, axis=1)
            for row in np.flatnonzero((counts >= FEWEST_CLIPPED) & (counts <= _MOST * array.shape[1])):
                if (lost := _dropped(data, way * array[row])).any():
                    values[name] = values[name].copy() if values[name] is array else values[name]
                    values[name][row, lost] = np.nan
                    notes.append(
                        f"took {lost.sum():,} readings of {name} = {extreme[row, 0]:g} as dropouts, and left them out"
                    )
        if np.isrealobj(array) and (is_stuck := _stuck(data, array)).any():
            values[name] = np.where(is_stuck[:, data.point], np.nan, values[name])
            notes.append(f"took {is_stuck.sum():,} of the sensors of {name} as dead, since their readings never change")
    return replace(data, values=values, notes=(*data.notes, *notes[:4])) if notes else data


def _stuck(data: Observations, values: np.ndarray) -> np.ndarray:
    """(signal, point): inner sensors that hold one value, while nearly all readings of those around them jitter."""
    is_stuck = np.zeros((len(values), len(data.points)), bool)
    if len(data.times) < _FRAMES or len(data.points) <= 3 ** len(data.axes) or not data.every_point_in_every_frame:
        return is_stuck
    frames = values.reshape(len(values), len(data.times), -1)
    is_stuck = np.fmax.reduce(frames, axis=1) == np.fmin.reduce(frames, axis=1)
    # One at an end of a line may be held there.
    is_stuck[:, [0, -1]] &= len(data.axes) > 1
    if is_stuck.any():
        from scipy.spatial import KDTree

        places, (signal, point) = data.points / (np.ptp(data.points, axis=0) + 1e-300), np.nonzero(is_stuck)
        near = KDTree(places).query(places[point], 1 + 2 * len(data.axes))[1][:, 1:]
        steps = np.diff(frames[signal[:, None], :, near])
        turns = np.diff(steps)[..., 1:] * np.diff(steps)[..., :-1]
        is_live = (turns < 0).sum(axis=2) > 0.3 * np.isfinite(turns).sum(axis=2)
        is_live &= (steps == 0).sum(axis=2) < 0.3 * np.isfinite(steps).sum(axis=2)
        readings = np.isfinite(frames[signal, :, point]).sum(axis=1)
        is_stuck[signal, point] = (readings >= _FRAMES) & (is_live.mean(axis=1) > 0.5)
    return is_stuck


def _dropped(data: Observations, values: np.ndarray) -> np.ndarray:
    """Among one signal's highest readings."""
    is_top, levels = values == np.nanmax(values), np.unique(values[~np.isnan(values)])[::-1]
    if len(levels) <= _NEXT + 1 or levels[0] - levels[1] < _APART * (levels[1] - levels[_NEXT + 1]) / _NEXT:
        return np.zeros(len(values), bool)
    is_other = ~is_top & ~np.isnan(values)
    first, last = np.full(len(data.points), len(data.times)), np.full(len(data.points), -1)
    np.minimum.at(first, data.point[is_other], data.frame[is_other])
    np.maximum.at(last, data.point[is_other], data.frame[is_other])
    is_inside = (first[data.point] < data.frame) & (data.frame < last[data.point])
    return is_top & is_inside[is_top].all()
