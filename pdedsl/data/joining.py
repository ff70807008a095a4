"""Observations from several files, or of quantities with different axes, as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from pdedsl.data.observations import Observations
from pdedsl.data.samples import distinct_points, repeat_number, require_room
from pdedsl.errors import InputError
from pdedsl.language.units.spelling import conversion, unit_of_heading

# Signals are solved apart if one of them has less than this share of the frames or of the points.
_ALIKE = 0.75


def with_axes(data: Observations, axes: Sequence[str], places: Mapping[str, float]) -> Observations:
    """What does not vary along an axis is put at one of these `places` on it."""
    if data.axes == tuple(axes):
        return data
    own = dict(zip(data.axes, data.points.T, strict=True))
    columns = [own[axis] if axis in own else np.full(len(data.points), places[axis]) for axis in axes]
    return replace(data, axes=tuple(axes), points=np.column_stack(columns))


def joined(parts: Sequence[Observations], signals: Sequence[np.ndarray], order: Sequence[str]) -> Observations:
    """The values on the union of their samples. `signals` holds each part's numbers, and `order` that of the axes.

    Inputs, the truth and all else are the first part's.
    """
    if len(parts) == 1:
        return parts[0]
    axes, places = [axis for axis in order if any(axis in part.axes for part in parts)], {}
    for axis in axes:
        seen = np.unique(np.concatenate([part.points[:, part.axes.index(axis)] for part in parts if axis in part.axes]))
        places[axis] = float(seen[len(seen) // 2])
    parts, count = [with_axes(part, axes, places) for part in parts], 1 + max(own.max() for own in signals)
    times, frame = np.unique(np.concatenate([part.times[part.frame] for part in parts]), return_inverse=True)
    points, point = distinct_points(np.concatenate([part.points[part.point] for part in parts]))
    sizes, pairs = [len(part.frame) for part in parts], frame * len(points) + point
    # A reading is a replicate only of those of the same quantity in the same signal.
    kinds = [(int(own[0]), *part.values) for part, own in zip(parts, signals, strict=True)]
    groups = [
        next(k for k, other in enumerate(kinds) if other[0] == kind[0] and {*other[1:]} & {*kind[1:]}) for kind in kinds
    ]
    replicate = repeat_number(pairs * len(parts) + np.repeat(groups, sizes))
    keys, sample = np.unique(pairs * (replicate.max() + 1) + replicate, return_inverse=True)
    require_room(count, len(keys))

    def gathered(tables: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for table, rows, columns in zip(tables, signals, np.split(sample, np.cumsum(sizes)[:-1]), strict=True):
            for name, array in table.items():
                if name not in found:
                    found[name] = np.full((count, len(keys)), np.nan, array.dtype)
                found[name][np.ix_(rows, columns)] = array
        return found

    frame, point = np.divmod(keys // (replicate.max() + 1), len(points))
    values, std = gathered([part.values for part in parts]), gathered([part.std for part in parts])
    return replace(parts[0], times=times, points=points, frame=frame, point=point, values=values, std=std)


def joined_arrays(
    name: str, arrays: Sequence[xr.DataArray], signals: Sequence[np.ndarray], files: Sequence[str]
) -> xr.DataArray:
    """An input on the union of its samples, with NaN where a signal has none."""
    aligned = xr.align(*arrays, join="outer", exclude=["signal"])
    whole = np.full((1 + max(own.max() for own in signals), *aligned[0].shape[1:]), np.nan)
    for array, rows, file in zip(aligned, signals, files, strict=True):
        if (abs(whole[rows] - array.values) > 0).any():
            raise InputError(f"{file}: the input {name} differs from that in an earlier file of the same signal")
        whole[rows] = np.where(np.isnan(array.values), whole[rows], array.values)
    return xr.DataArray(whole, aligned[0].coords, aligned[0].dims)


def in_units(data: Observations, units: Mapping[str, str]) -> Observations:
    """With each name that has another unit in the data converted to the one here."""
    changes, notes = {}, []
    for name, old in data.units.items():
        if unit_of_heading(old) is None:
            continue
        # The family has read a heading's C as degC where it must be.
        if (found := conversion(old, units.get(name, old)) or conversion(f"deg{old}", units[name])) is None:
            raise InputError(f"{name} is in {old} here, which cannot be converted to {units[name]}")
        if found != (1, 0):
            changes[name] = found
            notes.append(f"converted {name} from {old} to {units[name]}")
    if not changes:
        return data

    def converted(name: str, values: np.ndarray | xr.DataArray) -> np.ndarray:
        factor, shift = changes.get(name, (1.0, 0.0))
        return np.asarray(values) * factor + shift

    def input_(name: str, array: xr.DataArray) -> xr.DataArray:
        return xr.DataArray(converted(name, array), {a: converted(str(a), array[a]) for a in array.coords}, array.dims)

    columns = [converted(axis, column) for axis, column in zip(data.axes, data.points.T, strict=True)]
    return replace(
        data,
        times=converted("t", data.times),
        points=np.column_stack(columns) if columns else data.points,
        values={name: converted(name, array) for name, array in data.values.items()},
        std={name: array * changes.get(name, (1.0,))[0] for name, array in data.std.items()},
        given={name: input_(name, array) for name, array in data.given.items()},
        truth={name: input_(name, array) for name, array in data.truth.items()},
        units={name: units.get(name, old) for name, old in data.units.items()},
        notes=(*data.notes, *notes),
        is_converted=True,
    )


def with_runs(data: Observations) -> Observations:
    """Marks the signals that have their own times, places, quantities or samples of an input."""
    has_gaps = [np.isnan(np.sum(array)) for array in (*data.values.values(), *(a.values for a in data.given.values()))]
    if data.signals == 1 or not any(has_gaps) or not data.values:
        return data
    is_read = [~np.isnan(array) for array in data.values.values()]
    frames, points = np.zeros((data.signals, len(data.times)), bool), np.zeros((data.signals, len(data.points)), bool)
    signal, sample = np.nonzero(np.any(is_read, axis=0))
    frames[signal, data.frame[sample]] = points[signal, data.point[sample]] = True
    others = [own.any(axis=1, keepdims=True) for own in is_read]
    others += [np.isnan(array.values).reshape(data.signals, -1) for array in data.given.values()]
    some = ~data.empty
    shares = [mask[some].sum(axis=1) / mask.any(axis=0).sum() for mask in (frames, points)]
    if np.min(shares, initial=1) >= _ALIKE and all((mask[some] == mask[some][:1]).all() for mask in others):
        return data
    return replace(data, runs=np.unique(np.hstack([frames, points, *others]), axis=0, return_inverse=True)[1].ravel())
