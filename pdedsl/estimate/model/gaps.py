"""Where a measured boundary was not read: missing, clipped, spiking, or stepping between two frames.

The other sensors say what it did there.
"""

from __future__ import annotations

import math

import numpy as np

# Differences of this order leave only the noise of a series that its samples resolve.
DIFFERENCE_ORDER = 6
# An interval so many times as long as those around it is a gap, and gets up to so many frames.
_GAP, _MOST_INSERTED = 2.5, 64
# In deviations of the noise.
_SPIKE = 5.0
# An interval holds a step if it is this many times steeper than both of its neighbours, and is cut into so many parts.
_STEEPER, _STEP_PARTS = 2.0, 8


def noise_of(series: np.ndarray, is_read: np.ndarray | bool = True) -> np.ndarray:
    """(signal,): the deviation of white noise along the second axis. A few steps do not count as noise."""
    order = min(DIFFERENCE_ORDER, series.shape[1] // 2)
    filled, read = (
        abs(np.diff(values, order, axis=1)).reshape(len(series), -1)
        for values in (series, np.where(is_read, series, np.nan))
    )
    sizes = np.where(np.isnan(read).all(axis=1, keepdims=True), filled, read)
    median = np.nanmedian if np.isnan(sizes).any() else np.median
    return median(sizes, axis=1) / (0.6745 * math.sqrt(math.comb(2 * order, order)))


def steps_of(times: np.ndarray, series: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(signal, interval): the rise that its neighbours do not explain, where that is most of it and more than noise."""
    intervals = np.diff(times)
    slopes = np.pad(abs(np.diff(series, axis=1)) / intervals, ((0, 0), (1, 1)))
    own, beside = slopes[:, 1:-1], np.maximum(slopes[:, :-2], slopes[:, 2:])
    rises = (own - beside) * intervals
    return rises * ((own > _STEEPER * beside) & (rises > _SPIKE * math.sqrt(2) * noise[:, None]))


def with_frames_in_gaps(times: np.ndarray, has_step: np.ndarray) -> np.ndarray:
    from scipy.ndimage import median_filter

    intervals = np.diff(times)
    ratios = intervals / median_filter(intervals, 5, mode="nearest") if len(intervals) else intervals
    counts = {k: min(round(ratios[k]), _MOST_INSERTED) for k in np.flatnonzero(ratios > _GAP)}
    counts |= {k: max(counts.get(k, 0), _STEP_PARTS) for k in np.flatnonzero(has_step)}
    inserted = [np.linspace(times[k], times[k + 1], count + 1)[1:-1] for k, count in counts.items()]
    return np.sort(np.concatenate([times, *inserted]))


def spikes_of(series: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(signal, frame): how far a reading is from the cubic through its neighbours, where that is far more than the
    noise and than for the readings around it.
    """
    from scipy.ndimage import median_filter

    apart, found = abs(np.diff(series, 4, axis=1)) / 6, np.zeros(series.shape)
    usual = np.maximum(noise[:, None] * math.sqrt(70) / 6, median_filter(apart, (1, 21), mode="nearest"))
    found[:, 2:-2] = apart * (apart > _SPIKE * usual)
    return found


def gap_modes(
    times: np.ndarray, series: np.ndarray, is_read: np.ndarray, doubt: np.ndarray, least: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sines over each unread stretch of one series, as (mode, frame), and their prior deviations.

    A mode's deviation is the error of interpolating across its length where the series was read, or the `doubt` in
    its frames. Only the `most` that matter are given, and none that is under `least`.
    """
    lags, errors = _interpolation_errors(times, series, is_read)
    edges, found = np.flatnonzero(np.diff(np.r_[False, ~is_read, False])).reshape(-1, 2), []
    for first, stop in edges:
        begin, end, unread = times[max(first - 1, 0)], times[min(stop, len(times) - 1)], slice(first, stop)
        is_open = first == 0 or stop == len(times)
        shares = (end - times[unread] if first == 0 else times[unread] - begin) / (end - begin)
        for waves in np.arange(1, min(stop - first, most) + 1) - is_open / 2:
            lag = (end - begin) / (2 * waves)
            deviation = max(np.exp(np.interp(np.log(lag), np.log(lags), np.log(errors))), doubt[unread].max())
            if deviation > least:
                found.append((deviation * math.sqrt(end - begin), deviation, unread, np.sin(np.pi * waves * shares)))
    chosen = sorted(found, key=lambda entry: -entry[0])[:most]
    modes = np.zeros((len(chosen), len(times)))
    for mode, (_, _, unread, shape) in zip(modes, chosen, strict=True):
        mode[unread] = shape
    return modes, np.array([entry[1] for entry in chosen])


def _interpolation_errors(times: np.ndarray, series: np.ndarray, is_read: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lags, and the RMS distance of a reading from the mean of the values so far before and after it."""
    lags, at = np.geomspace(np.diff(times).min(), np.ptp(times), 24)[:, None], times[is_read]
    distances = series[is_read] - (np.interp(at - lags, times, series) + np.interp(at + lags, times, series)) / 2
    # A periodic series returns to itself, but a gap that long is no easier to bridge.
    return lags[:, 0], np.maximum.accumulate(np.sqrt((distances**2).mean(axis=1))).clip(1e-300)
