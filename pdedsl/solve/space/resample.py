"""Carries sampled values to other coordinates, or into a spline that kernels can read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdedsl.language.family import Axis
from pdedsl.solve.space.splines import Knots, Spline, apply_along

_MOST_KNOTS = 20_000


def is_uniform(coordinates: np.ndarray, tolerance: float = 1e-4) -> bool:
    gaps = np.diff(coordinates)
    return len(gaps) > 0 and np.ptp(gaps) <= tolerance * abs(gaps.mean())


def resample(
    values: np.ndarray, old: Sequence[np.ndarray], new: Sequence[np.ndarray], axes: Sequence[Axis], degree: int = 5
) -> np.ndarray:
    """Interpolates the last axes of `values`: by waves on a uniform periodic axis, and otherwise by a spline."""
    for position, (have, want, axis) in enumerate(zip(old, new, axes, strict=True), -len(axes)):
        if len(have) == len(want) and np.allclose(have, want, rtol=0, atol=1e-7 * np.ptp(want)):
            continue
        values = np.moveaxis(values, position, -1)
        if len(have) ** 2 < values.size:
            values = apply_along([_along(np.eye(len(have)), have, want, axis, degree).T], values)
        else:
            values = _along(values, have, want, axis, degree)
        values = np.moveaxis(values, -1, position)
    return values


def _along(values: np.ndarray, have: np.ndarray, want: np.ndarray, axis: Axis, degree: int) -> np.ndarray:
    from scipy.interpolate import make_interp_spline

    if axis.periodic:
        period = axis.ends[1] - axis.ends[0]
        if have[-1] - have[0] > period * (1 - 1e-6):
            values, have = values[..., :-1], have[:-1]
        if is_uniform(np.append(have, have[0] + period)) and is_uniform(np.append(want, want[0] + period)):
            waves = np.fft.rfft(values, norm="forward")
            waves[..., -1] /= 2 - len(have) % 2
            waves *= np.exp(2j * np.pi * np.arange(waves.shape[-1]) * (want[0] - have[0]) / period)
            return np.fft.irfft(waves, len(want), norm="forward")
        values = np.concatenate([values] * 3, axis=-1)
        have = np.concatenate([have - period, have, have + period])
    # A polynomial runs wild far past the data, so the value is held from half a gap beyond them.
    gaps = np.diff(have) if len(have) > 1 else np.zeros(1)
    want = want.clip(have[0] - 0.51 * gaps[0], have[-1] + 0.51 * gaps[-1])
    # In units of the span, so that no scale of coordinates troubles the spline's equations.
    span = np.ptp(have) or 1.0
    degree = min(degree, len(have) - 1)
    spline = make_interp_spline((have - have[0]) / span, values, degree, axis=values.ndim - 1, check_finite=False)
    return spline((want - have[0]) / span)


def tabulate(values: np.ndarray, coordinates: Sequence[np.ndarray]) -> Spline:
    """A smooth spline on even knots through (signal, *samples)."""
    from scipy.interpolate import make_interp_spline

    all_knots = []
    for position, at in enumerate(coordinates, 1):
        if len(at) == 1:
            values, at = np.repeat(values, 2, axis=position), np.append(at, at + max(1.0, abs(at[0])))
        intervals = (len(at) - 1) * (1 if is_uniform(at) else 4)
        if not is_uniform(at):
            # The knots are even, so they must be as close as the closest samples, which a log spacing crowds together.
            intervals = max(
                intervals, int(min(2 * np.ptp(at) / np.diff(at).min(), _MOST_KNOTS ** (1 / len(coordinates))))
            )
        all_knots.append(Knots(float(at[0]), float(at[-1]), intervals + 3))
        degree = min(3, len(at) - 1)
        spline = make_interp_spline((at - at[0]) * all_knots[-1].per_unit, values, degree, axis=position)
        centres = np.arange(-1.0, intervals + 2)
        values = spline(centres) - spline(centres, 2) / 6 if degree > 1 else spline(centres.clip(0, intervals))
    return Spline(tuple(all_knots), values.reshape(len(values), -1))
