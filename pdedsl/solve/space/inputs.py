"""A given input as a function that passes through every one of its samples."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdedsl.solve.space.resample import is_uniform, tabulate
from pdedsl.solve.space.splines import Samples, Spline

# Samples that a local polynomial passes through.
_NEAR = 5


@dataclass(frozen=True)
class Input:
    spline: Spline
    # Whether it jumps from one sample to the next, as the conductivity of a layered material does.
    is_rough: bool


def through_samples(values: np.ndarray, coordinates: Sequence[np.ndarray], holds: bool = False) -> Input:
    """From (signal, *samples): cubics where the samples show a smooth curve, and lines at steps and corners.

    One that `holds` keeps its outermost values beyond its samples.
    """
    axes = list(enumerate(coordinates, 1))
    steps = [abs(np.diff(values, 3, axis=k)).max() for k, at in axes if len(at) > 3]
    is_rough = max(steps, default=0) > 0.5 * np.ptp(values.reshape(len(values), -1), axis=1).max()
    if not holds and all(is_uniform(at, 1e-9) and not _corners(np.moveaxis(values, k, -1), at).any() for k, at in axes):
        return Input(tabulate(values, coordinates), is_rough)
    knots = []
    for k, at in axes:
        if len(at) == 1:
            values, at = np.repeat(values, 2, axis=k), np.append(at, at + max(1.0, abs(at[0])))
        values = np.moveaxis(_control_points(np.moveaxis(values, k, -1), at), -1, k)
        knots.append(Samples.of(at))
    return Input(Spline(tuple(knots), values.reshape(len(values), -1)), is_rough)


def in_pieces(values: np.ndarray, at: np.ndarray, corners: np.ndarray) -> Spline:
    """From (signal, sample): a smooth spline between each two `corners`. Its weights are linear in the values."""
    from scipy.interpolate import CubicSpline

    points, edges = np.empty((len(values), 3 * len(at) - 2)), np.union1d(corners, [0, len(at) - 1])
    points[:, ::3] = values
    for first, last in itertools.pairwise(edges):
        own = slice(first, last + 1)
        slopes, thirds = CubicSpline(at[own], values[:, own], axis=1)(at[own], 1), np.diff(at[own]) / 3
        points[:, 3 * first + 1 : 3 * last : 3] = values[:, first:last] + slopes[:, :-1] * thirds
        points[:, 3 * first + 2 : 3 * last : 3] = values[:, first + 1 : last + 1] - slopes[:, 1:] * thirds
    return Spline((Samples.of(at),), points)


def _from_neighbours(values: np.ndarray, at: np.ndarray, reach: int) -> np.ndarray:
    """How far each inner sample lies from the polynomial through `reach` samples on either side of it."""
    centre = np.arange(reach, len(at) - reach)
    shifts = [shift for shift in range(-reach, reach + 1) if shift]
    gaps = {shift: at[centre + shift] - at[centre] for shift in shifts}
    distance = np.zeros((*values.shape[:-1], len(centre)))
    for shift in shifts:
        share = np.prod([gaps[other] / (gaps[other] - gaps[shift]) for other in shifts if other != shift], axis=0)
        distance += share * (values[..., centre + shift] - values[..., centre])
    return np.pad(abs(distance), [(0, 0)] * (values.ndim - 1) + [(reach, reach)], "edge")


def _corners(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The samples around which a cubic foretells the data not even twice as well as a straight line does."""
    if len(at) < _NEAR:
        return np.ones(values.shape, bool)
    from scipy.ndimage import maximum_filter1d

    line, cubic = (maximum_filter1d(_from_neighbours(values, at, reach), 3) for reach in (1, 2))
    rounding = 1e-12 * abs(values).max(axis=-1, keepdims=True)
    return cubic > line / 2 + rounding


def _slopes(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """At each sample, of the polynomial through the nearest ones."""
    near = np.clip(np.arange(len(at)) - _NEAR // 2, 0, len(at) - _NEAR)[:, None] + np.arange(_NEAR)
    others = near[near != np.arange(len(at))[:, None]].reshape(len(at), -1).T
    gaps, slopes = at[others] - at, np.zeros(values.shape)
    for k, other in enumerate(others):
        rest = np.delete(gaps, k, axis=0)
        slopes += np.prod(rest / (rest - gaps[k]), axis=0) * (values[..., other] - values) / gaps[k]
    return slopes


def _control_points(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Along the last axis: each sample, and two more points after it that set the slopes of its interval."""
    corners, leaving = _corners(values, at), np.diff(values)
    arriving, is_smooth = leaving, ~(corners[..., :-1] | corners[..., 1:])
    if is_smooth.any():
        from scipy.ndimage import maximum_filter1d

        slopes, gaps = _slopes(values, at), np.diff(at)
        rises = [slopes[..., :-1] * gaps, slopes[..., 1:] * gaps]
        # A slope from close samples would throw the cubic far out over a long gap beside them.
        nearby = (maximum_filter1d(values, _NEAR + 2) + maximum_filter1d(-values, _NEAR + 2))[..., 1:]
        is_smooth &= np.maximum(*(abs(rise - leaving) for rise in rises)) <= nearby / 2
        leaving, arriving = (np.where(is_smooth, rise, leaving) for rise in rises)
    points = np.empty((*values.shape[:-1], 3 * len(at) - 2))
    points[..., ::3] = values
    points[..., 1::3], points[..., 2::3] = values[..., :-1] + leaving / 3, values[..., 1:] - arriving / 3
    return points
