"""Brings a family and its data together: what to read, the domain, and which samples count."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pdedsl.data.observations import Observations, Schema
from pdedsl.errors import InputError
from pdedsl.estimate.model.baseline import with_baseline
from pdedsl.language.complete import complete
from pdedsl.language.family import Axis, Bounds, Family
from pdedsl.solve.space.grid import nodes
from pdedsl.solve.space.resample import is_uniform

_UNITS = "; the family and the data must use the same units, and a sensor is placed as in --map u@0.002=NAME"


def schema_of(family: Family) -> Schema:
    defaults = {axis.name: partial(_declared_nodes, axis, family.steady) for axis in family.axes}
    return Schema(
        family.field_names,
        family.axis_names,
        family.steady,
        tuple(field.name for field in family.fields if field.is_complex),
        {given.name: given.arguments for given in family.givens},
        {unknown.name: unknown.arguments for unknown in family.unknowns},
        family.open_axes,
        defaults | {"t": partial(_declared_times, family)},
    )


def _declared_nodes(axis: Axis, any_count: bool, count: int) -> np.ndarray | None:
    if any_count and axis.bounds and axis.count == count + 1 and not axis.centred and not axis.periodic:
        return nodes(axis, count + 1)[:-1]  # One point short: the far edge is not stored.
    return nodes(axis, count) if axis.bounds and axis.count and (any_count or axis.count == count) else None


def _declared_times(family: Family, count: int) -> np.ndarray | None:
    time = family.time
    return np.linspace(*time.bounds, count) if time.bounds and time.frames == count else None


def align(family: Family, data: Observations, measured: bool = True) -> tuple[Family, Observations]:
    """The family completed from the data, and the data inside its domain.

    A missing boundary is taken from the data if `measured`, and otherwise from the defaults.
    """
    for given in family.givens:
        if given.name not in data.given:
            raise InputError(f"the data lack the input '{given.name}', which the family declares as given")
    extents = {name: _extent(family, data, index) for index, name in enumerate(data.axes)}
    if not family.steady and (measured or len(data.times) > 1):
        if len(data.times) < 2 and not family.starts:
            raise InputError("too few frames: the data have 1, and a rate of change takes at least 2")
        extents["t"] = (float(data.times[0]), float(data.times[-1]))
    sensed = {
        condition.axis for condition in complete(family, extents, measured).conditions if condition.kind == "measured"
    }
    for index, name in enumerate(data.axes):
        if name not in sensed and not any(axis.name == name and axis.periodic for axis in family.axes):
            extents[name] = _faces(np.unique(data.points[:, index]))
    family = complete(family, extents, measured)
    data = with_baseline(family, data) if measured else data
    keep = np.ones(len(data.points), bool)
    for axis, column in zip(family.axes, data.points.T, strict=True):
        margin = 1e-6 * (axis.ends[1] - axis.ends[0])
        keep &= (column >= axis.end(0) - margin) & (column <= axis.end(1) + margin)
    keep = keep[data.point]
    if family.starts:
        since = (data.times - family.starts[0].time) * (-1 if family.time.backward else 1)
        keep &= (since >= -1e-9 * np.ptp(data.times))[data.frame]
    if not keep.any():
        spans = ", ".join(f"{name} in [{low:g}, {high:g}]" for name, (low, high) in extents.items())
        raise InputError(f"no sample lies in the family's domain; the data have {spans}{_UNITS}")
    for axis, column in zip(family.axes, data.points.T, strict=True):
        is_dwarfed = np.ptp(column) > 50 * (axis.ends[1] - axis.ends[0])
        if is_dwarfed and not np.ptp(column[data.point[keep]]) and keep.mean() < 0.5:
            spans = f"from {column.min():g} to {column.max():g}, but the domain is [{axis.ends[0]:g}, {axis.ends[1]:g}]"
            raise InputError(f"the data have {axis.name} {spans}{_UNITS}")
    if not keep.all():
        note = f"left out {(~keep).sum():,} of {len(keep):,} samples that lie outside the declared domain"
        data = replace(data.select_samples(keep), notes=(*data.notes, note))
    return family, data


def _extent(family: Family, data: Observations, index: int) -> Bounds:
    name, along = data.axes[index], np.unique(data.points[:, index])
    axis = family.axis(name) if name in family.axis_names else Axis(name)
    low, high = float(along[0]), float(along[-1])
    if axis.bounds or any(map(math.isinf, axis.marks)):
        return low, high
    if low == high and not any(mark != low for mark in axis.marks):
        raise InputError(
            f"the data lie at one {name} alone, so the domain is unknown; declare it, as in `{name} in [0, 1]`"
        )
    if axis.periodic and len(along) > 2 and not _repeats_its_end(data, index):
        return low, high + (high - low) / (len(along) - 1)
    return low, high


def _faces(along: np.ndarray) -> Bounds:
    """The ends of the domain: half a spacing further out if the nodes look like cell centres."""
    low, high = float(along[0]), float(along[-1])
    if len(along) < 3 or not is_uniform(along, 1e-3):
        return low, high
    spacing = (high - low) / (len(along) - 1)
    first, last = (float(f"{end:.7g}") * (abs(end) > 1e-4 * spacing) for end in (low - spacing / 2, high + spacing / 2))
    return (first + 0.0, last) if _digits((first, last), spacing) < _digits((low, high), spacing) else (low, high)


def _digits(ends: Bounds, spacing: float) -> int:
    """How many digits the ends need. Nodes whose outer faces are the rounder numbers are cell centres."""
    needed = [next(n for n in range(1, 18) if abs(float(f"{end:.{n}g}") - end) <= 1e-4 * spacing) for end in ends]
    return sum(n if abs(end) > 1e-4 * spacing else -8 for n, end in zip(needed, ends, strict=True))


def _repeats_its_end(data: Observations, index: int) -> bool:
    if data.grid is None or not data.every_point_in_every_frame or not data.values:
        return False
    values = next(iter(data.values.values()))[:16]
    values = np.moveaxis(values.reshape(-1, *map(len, data.grid)), 1 + index, 0)
    return bool(np.nansum(abs(values[-1] - values[0])) < 1e-3 * np.nansum(abs(values[1] - values[0])))
