"""Brings a family and its data together: what to read, the domain, and which samples count."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pdedsl.data.joining import in_units, with_axes
from pdedsl.data.observations import Observations, Schema
from pdedsl.errors import InputError
from pdedsl.estimate.model.baseline import with_baseline
from pdedsl.estimate.model.dropouts import without_dropouts
from pdedsl.estimate.model.magnitudes import magnitudes_of
from pdedsl.language.complete import complete, in_context
from pdedsl.language.family import Axis, Bounds, Family
from pdedsl.lowering.sizes import natural_sizes
from pdedsl.solve.space.grid import nodes
from pdedsl.solve.space.resample import is_uniform

_UNITS = "; the family and the data must use the same units, and a sensor is placed as in --map u@0.002=NAME"


def schema_of(family: Family) -> Schema:
    defaults = {axis.name: partial(_declared_nodes, axis, family.steady) for axis in family.axes}
    definitions = tuple(name for name in family.measurable if name not in family.field_names)
    return Schema(
        tuple(family.measurable),
        family.space_names,
        family.steady,
        tuple(field.name for field in family.fields if field.is_complex),
        {given.name: given.arguments for given in family.givens},
        {unknown.name: unknown.arguments for unknown in family.unknowns},
        family.open_axes,
        defaults | {"t": partial(_declared_times, family)},
        {name: axes for name, axes in family.measurable.items() if axes != family.axis_names},
        definitions,
        tuple(name for name in definitions if name in family.unused),
        family.names,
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
    if measured:
        family, data = in_context_of(family, data)
    placed = [name for name in data.axes if _has_places(family, data, name)]
    extents = {name: _extent(family, data, data.axes.index(name)) for name in placed}
    if not family.steady and (measured or len(data.times) > 1):
        if len(data.times) < 2 and not family.starts:
            raise InputError("too few frames: the data have 1, and a rate of change takes at least 2")
        extents["t"] = (float(data.times[0]), float(data.times[-1]))
    extents |= {axis.name: _without_places(family, data, axis) for axis in family.axes if axis.name not in placed}
    sensed = {
        condition.axis for condition in complete(family, extents, measured).conditions if condition.kind == "measured"
    }
    for name in placed:
        if name not in sensed and not any(axis.name == name and axis.periodic for axis in family.axes):
            extents[name] = _faces(np.unique(data.points[:, data.axes.index(name)]))
    stated = {start.field for start in family.starts}
    if measured and not family.steady and not stated >= {field.name for field in family.fields if not field.is_lumped}:
        # A fitted start is level beyond the window, and what lies behind the last sensor reaches it too.
        for axis in (axis for axis in family.axes if axis.is_unbounded):
            low, high = extents[axis.name]
            ends = [end for end in axis.bounds or () if math.isfinite(end)]
            reach = max([high - low, *(abs(at - end) for at in (low, high) for end in ends)])
            extents[axis.name] = (low - reach, high + reach)
    family = complete(family, extents, measured)
    data = with_axes(data, family.axis_names, {axis.name: sum(axis.ends) / 2 for axis in family.axes})
    data = _with_notes_on_inputs(family, with_baseline(family, without_dropouts(data))) if measured else data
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


def in_context_of(family: Family, data: Observations) -> tuple[Family, Observations]:
    """The family with what the data hold and their units; and the data in the units that it has already settled on."""
    context = family.source.context
    settled = {} if context.observed is None else family.units
    observed = dict.fromkeys(
        [*(context.observed or ()), *(name for name in data.values if name not in family.field_names)]
    )
    # The truth is for scoring alone, and its unit must not shape the model.
    hidden = {*settled, *(unknown.name for unknown in family.unknowns)}
    units = dict(context.units) | {name: unit for name, unit in data.units.items() if name not in hidden}
    family = in_context(family, observed=tuple(observed), units=tuple(units.items()))
    read = [*([] if family.steady else ["t"]), *(axis for axis in data.axes if _has_places(family, data, axis))]
    lacking = [name for name in (*read, *data.values, *data.given) if name in family.units and name not in data.units]
    notes = [f"{name} is taken to be in {family.units[name]}" for name in lacking]
    return family, replace(data := in_units(data, family.units), notes=tuple(dict.fromkeys((*data.notes, *notes))))


def _has_places(family: Family, data: Observations, axis: str) -> bool:
    """Or else the data lie at one arbitrary place on it."""
    varying = family.axes_of(data.values) | {argument for given in family.givens for argument in given.arguments}
    return axis in varying or axis not in family.axis_names or not data.values


def _without_places(family: Family, data: Observations, axis: Axis) -> Bounds:
    """Along an axis without end: as far as dimensional analysis says that anything reaches, or as it is read."""
    if not axis.bounds:
        hint = f"declare it, as in `{axis.name} in [0, 1]`"
        raise InputError(f"the data have no {axis.name}, so the domain is unknown; {hint}")
    if not axis.is_unbounded or axis.window:
        return axis.ends
    reach = 6 * natural_sizes(family, *magnitudes_of(family, data))[axis.name]
    places = [
        float(at) for entry in family.quantities for name, at in entry.places if name == axis.name and at.is_number
    ]
    origin = next(filter(math.isfinite, (*axis.bounds, *places, 0.0)))
    return min([origin - reach, *places]), max([origin + reach, *places])


def _with_notes_on_inputs(family: Family, data: Observations) -> Observations:
    notes, begin = [], min([data.times[0], *(start.time for start in family.starts)])
    for name, given in data.given.items():
        if "t" in given.dims and data.runs is None and given["t"][0] > begin + 1e-9 * (data.times[-1] - begin):
            notes.append(f"before its first sample, at t = {float(given['t'][0]):g}, {name} holds its first value")
        elif (
            "t" in given.dims
            and data.runs is not None
            and family.starts
            and given.sel(t=slice(None, begin)).isnull().all("t").any()
        ):
            notes.append(f"before its first sample in each signal, {name} holds its first value")
    return replace(data, notes=tuple(dict.fromkeys([*data.notes, *notes])))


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
