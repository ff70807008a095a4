"""Saying back what was read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.data.observations import Observations, Schema
from pdedsl.data.samples import count_replicates
from pdedsl.errors import InputError


def summarised(observations: Observations, schema: Schema) -> Observations:
    """Drops the fields that are all gaps, and turns a reader's remarks into notes for the user."""
    gaps = {name: np.count_nonzero(np.isnan(array)) for name, array in observations.values.items()}
    values = {name: array for name, array in observations.values.items() if gaps[name] < array.size}
    if not values and not (schema.steady and observations.given):
        raise InputError(f"every value of {', '.join(gaps)} is missing")
    details = list(observations.notes)
    std = {name: _without_zeros(name, array, details) for name, array in observations.std.items() if name in values}
    observations = replace(observations, values=values, std=std)

    frames, points, samples = len(observations.times), len(observations.points), len(observations.frame)
    spans = [_span(axis, along) for axis, along in zip(observations.axes, observations.points.T, strict=True)]
    parts = [f"Read {', '.join([*values, *observations.given])}: {_count(observations.signals, 'signal')}"]
    if not schema.steady:
        parts.append(f"{_count(frames, 'frame')} ({_span('t', observations.times)})")
    if spans:
        parts.append(f"{_count(points, 'point')} ({', '.join(spans)})")
    if not observations.every_point_in_every_frame:
        parts.append(_count(samples, "sample"))
    if repeats := count_replicates(observations):
        parts.append(_count(repeats, "replicate"))
    if (missing := sum(gaps[name] for name in values)) and not set(values) & set(schema.partial):
        parts.append(_count(missing, "gap"))
    if std or observations.shares:
        parts.append("with standard deviations")

    if unobserved := [name for name in schema.fields if name not in (*values, *schema.definitions)]:
        details.append(f"{', '.join(unobserved)} not observed")
    lines = [", ".join(parts), "; ".join(dict.fromkeys(details))]
    return replace(observations, notes=tuple(f"{line}." for line in lines if line))


def _without_zeros(name: str, std: np.ndarray, remarks: list[str]) -> np.ndarray:
    """A few replicates can agree by chance, and such a value must not get infinite weight."""
    zeros = std == 0
    if not zeros.any():
        return std
    if not (std > 0).any():
        raise InputError(f"--std: every standard deviation of {name} is 0")
    median = np.median(std[std > 0])
    remarks.append(f"{_count(zeros.sum(), 'standard deviation')} of 0 replaced by the median, {median:.3g}")
    return np.where(zeros, median, std)


def _count(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'s' * bool(count != 1)}"


def _span(name: str, values: np.ndarray) -> str:
    low, high = values.min(), values.max()
    if low == high:
        return f"{name} = {low:g}"
    digits = 6 if f"{low:.4g}" != f"{high:.4g}" else 12
    return f"{name} from {low:.{digits}g} to {high:.{digits}g}"
