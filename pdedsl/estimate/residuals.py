"""What the residuals say: how they are correlated, and which samples or sensors do not belong."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

# Standard errors by which a correlation must exceed 0 to widen intervals, and to count as a pattern.
_LIKELY, _SIGNIFICANT = 2.8, 4.0
# A missed pulse covers too few samples to be significant, but its correlation is above this.
_PLAIN = 0.75
# Deviations by which an outlier stands out.
_OUTLYING = 5.0
_FEW_SAMPLES = 50


@dataclass(frozen=True)
class Neighbours:
    """Each sample's successor in time and along each axis, as (direction, sample), or -1."""

    following: np.ndarray
    point: np.ndarray

    @classmethod
    def of(cls, times: np.ndarray, points: np.ndarray, frame: np.ndarray, point: np.ndarray) -> Neighbours:
        places = [frame, *(np.unique(column, return_inverse=True)[1][point] for column in points.T)]
        following = np.full((len(places), len(frame)), -1)
        for direction, along in enumerate(places):
            others = np.array([place for place in places if place is not along])
            order = np.lexsort((along, *others))
            linked = (others[:, order[1:]] == others[:, order[:-1]]).all(axis=0)
            following[direction, order[:-1][linked]] = order[1:][linked]
            if linked.mean() < 0.3 if len(linked) else False:
                following[direction] = _nearest_ahead(np.column_stack([times[frame], points[point]]), direction)
        return cls(following, point)

    @property
    def preceding(self) -> np.ndarray:
        preceding = np.full_like(self.following, -1)
        for before, after in zip(preceding, self.following, strict=True):
            before[after[after >= 0]] = np.flatnonzero(after >= 0)
        return preceding


def _nearest_ahead(places: np.ndarray, direction: int) -> np.ndarray:
    """For scattered samples: the nearest one that lies mostly ahead in this direction."""
    from scipy.spatial import KDTree

    places = (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-300)
    near = KDTree(places).query(places, list(range(1, min(12, len(places)) + 1)))[1]
    steps = places[near] - places[:, None]
    ahead = (steps[..., direction] > 0) & (steps[..., direction] >= abs(steps).max(axis=2))
    return np.where(ahead.any(axis=1), near[np.arange(len(near)), ahead.argmax(axis=1)], -1)


@dataclass(frozen=True)
class Correlation:
    # For each signal: the share of the residual's variance that is a pattern, 0 unless that is beyond doubt.
    pattern: np.ndarray
    # The same for any correlation, a sensor's coloured noise included.
    share: np.ndarray
    # How many samples count as one independent sample, for a quantity that all of them inform alike.
    inflation: np.ndarray
    # (direction, lag, signal) at lags 1, 2, 4, ...; 0 from where it is no longer significant.
    lags: np.ndarray


def autocorrelation(values: np.ndarray, neighbours: Neighbours, lags: int) -> np.ndarray:
    """(direction, lag, row) of values (row, state, sample), at lags 1, 2, 4, ..."""
    padded, found = np.pad(values, ((0, 0), (0, 0), (0, 1))), np.zeros((len(neighbours.following), lags, len(values)))
    for direction, following in enumerate(neighbours.following):
        ahead = np.append(following, -1)
        for lag in range(lags):
            found[direction, lag] = np.einsum("skm,skm->s", values, padded.take(ahead[:-1], axis=2))
            ahead = ahead[ahead]
    return found / np.einsum("skm,skm->s", values, values).clip(1e-300)


def inflation(lags: np.ndarray, influence: np.ndarray | float = 1.0) -> np.ndarray:
    """The factor on the variance of a weighted sum of residuals, whose weights have the autocorrelation `influence`."""
    # By the trapezoid rule each lag stands for half of those between it and its two neighbours.
    spans = np.append(1, 0.75 * 2.0 ** np.arange(1, lags.shape[1]))
    memory = np.maximum(1 + 2 * np.einsum("dls,l->ds", lags * influence, spans), 1)
    # Where only a share of the variance is correlated along several directions, it is that share that multiplies.
    share = np.where((lags[:, 0] > 0).sum(axis=0) > 1, lags[:, 0].max(axis=0), 1.0)
    return 1 + share * ((1 + (memory - 1) / share).prod(axis=0) - 1)


def correlation(residuals: np.ndarray, neighbours: Neighbours) -> Correlation:
    """`residuals` is (signal, state, sample), scaled to unit variance, and 0 where a sample has no weight.

    Correlation in time alone, with a short memory, is a sensor's coloured noise. Correlation from place to place, or
    a long memory, is a pattern that the equation missed.
    """
    linked = (neighbours.following >= 0).mean(axis=1)
    squares = residuals**2
    # The spread of a sum of products under no correlation, whether or not the noise is even.
    chance = np.sqrt(autocorrelation(squares, neighbours, 1)[:, 0] * np.einsum("skm,skm->s", squares, squares))
    first = autocorrelation(residuals, neighbours, 1)[:, 0]
    score = first * squares.sum(axis=(1, 2)) / (chance + 1e-300) * (linked[:, None] >= 0.2)
    is_smooth = _is_smooth(residuals, neighbours)
    likely, significant = (score > _LIKELY) | is_smooth, (score > _SIGNIFICANT) | is_smooth
    lengths, rows = (
        np.minimum(1 / np.maximum(1 - linked, 1e-9), residuals.shape[2]),
        np.flatnonzero(likely.any(axis=0)),
    )
    lags = np.zeros((len(linked), max(1, int(np.log2(lengths.max())) + 1), len(residuals)))
    lags[:, :, rows] = autocorrelation(residuals[rows], neighbours, lags.shape[1]) * likely[:, None, rows]
    lags *= np.logical_and.accumulate(lags > 0.02 * lags[:, :1], axis=1)
    nearest = np.minimum(lags[:, 0] / np.maximum(linked, 0.2)[:, None], 1)
    is_long = (inflation(lags[:1]) - 1 > max(0.4 * lengths[0], 8) * nearest[0] + 1e-9) | (nearest[0] > 0.97)
    is_pattern = significant[1:].any(axis=0) | (significant[0] & (is_long | (linked[1:] < 0.2).all()))
    widening = np.minimum(inflation(lags), np.maximum(1, squares.sum(axis=(1, 2)) / 2))
    share = np.maximum(nearest * significant, first * (first > _PLAIN)).max(axis=0)
    return Correlation(nearest.max(axis=0) * is_pattern, share, widening, lags)


def _is_smooth(residuals: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """(direction, signal), in space alone. A few samples never stand out by correlation, but can by a lack of bends."""
    found = np.zeros((len(neighbours.following), len(residuals)), bool)
    if residuals.shape[2] > _FEW_SAMPLES:
        return found
    noise = np.random.default_rng(0).standard_normal((10_000, *residuals.shape[1:]))
    for direction, (after, before) in enumerate(zip(neighbours.following, neighbours.preceding, strict=True)):
        inner = np.flatnonzero((after >= 0) & (before >= 0))
        if direction and len(inner) >= 4:
            own, chance = (
                ((values[..., after[inner]] - 2 * values[..., inner] + values[..., before[inner]]) ** 2).sum((1, 2))
                / (values**2).sum((1, 2)).clip(1e-300)
                for values in (residuals, noise)
            )
            found[direction] = (own < np.quantile(chance, 1e-3)) & (residuals != 0).all(axis=(1, 2))
    return found


def exceeds_stated(squares: np.ndarray, counts: np.ndarray, stated: np.ndarray) -> np.ndarray:
    """From (signal, state): whether some sum is beyond doubt over twice what its stated deviation, or NaN, explains."""
    return np.asarray((squares / stated**2 > 2 * special.chdtri(counts, 1e-4)).any(axis=1))


def find_outliers(
    residuals: np.ndarray, present: np.ndarray, neighbours: Neighbours, floor: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Samples far from both the fit and their neighbours, and whole sensors that are.

    `floor` and the white `noise` are (signal, state).
    """
    outliers, size = np.zeros(residuals.shape, bool), abs(residuals) * present
    sensors = neighbours.point.max() + 1
    rms = np.sqrt(np.einsum("skm,skm->sk", size, size) / present.sum(axis=2).clip(1))
    around = [
        (step, np.append(step, -1)[step])
        for steps in zip(neighbours.following, neighbours.preceding, strict=True)
        for step in steps
    ]
    for signal, state in zip(*np.nonzero(np.isfinite(rms) & (size.max(axis=2) > floor)), strict=True):
        values, there = size[signal, state], present[signal, state]
        counts = np.bincount(neighbours.point, there, sensors)
        power = np.bincount(neighbours.point, values**2, sensors) / counts.clip(1)
        suspect = power > rms[signal, state] ** 2 * (1.5 + 12 / np.sqrt(counts.clip(1)))
        if values.max() < _OUTLYING * rms[signal, state] and not suspect.any():
            continue
        scale, padded = np.median(values[there]) / 0.6745, np.append(np.where(there, values, np.nan), np.nan)
        local = []
        for ahead, behind in zip(around[::2], around[1::2], strict=True):
            near = padded[np.array([*ahead, *behind])]
            count = np.isfinite(near).sum(axis=0)
            local.append(np.where(count > 0, 1.25 * np.nansum(near, axis=0) / count.clip(1), np.inf))
        found = there & (
            values > np.maximum(_OUTLYING * np.maximum(scale, np.min(local, axis=0)), floor[signal, state])
        )
        beside = np.bincount(
            neighbours.point, there * np.nan_to_num(np.min(local[1:], axis=0), posinf=1e150) ** 2, sensors
        ) / counts.clip(1)
        rest = np.bincount(neighbours.point, values**2 * ~found, sensors) / counts.clip(1)
        limit = np.maximum(
            scale**2 * (1.5 + 12 / np.sqrt(counts.clip(1))), np.maximum(4 * beside, floor[signal, state] ** 2)
        )
        # Where every sensor strays from the fit, one that strays somewhat more is not broken.
        limit = np.maximum(limit, 36 * scale**2 * (scale > 3 * noise[signal, state]))
        mostly = np.bincount(neighbours.point, found, sensors) > 0.3 * counts
        broken = ((rest > limit) | mostly) & (counts >= 8) & (sensors >= 6)
        found |= there & broken[neighbours.point]
        # Where much of the data would go, it is the equation that is wrong.
        outliers[signal, state] = found if found.sum() <= 0.2 * there.sum() else False
    return outliers
