"""Several files as the signals of one data set."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pdedsl.data.joining import in_units, joined, joined_arrays
from pdedsl.data.names import extra_axes, listing
from pdedsl.data.observations import Observations, Schema
from pdedsl.data.options import SECONDS
from pdedsl.errors import InputError
from pdedsl.language.units.spelling import unit_of_heading

_MOST_SAID = 4


@dataclass(frozen=True)
class File:
    """Files with the same `group` are parts of the same signals. `values` are the columns that its name gives."""

    source: object
    name: str
    group: tuple[object, ...]
    label: str
    values: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)


def as_signals(files: Sequence[File], parts: Sequence[Observations], schema: Schema) -> Observations:
    stated = [pair for part in reversed(parts) for pair in part.units.items()]
    units = dict(sorted(stated, key=lambda pair: unit_of_heading(pair[1]) is not None))
    parts = [_comparable(file, part, units, files[0], parts[0]) for file, part in zip(files, parts, strict=True)]
    firsts, numbers, labels = dict[object, int](), list[np.ndarray](), list[str]()
    folder = os.path.commonprefix([os.path.join(os.path.dirname(file.label), "") for file in files]).rpartition(os.sep)[
        0
    ]
    for k, (file, part) in enumerate(zip(files, parts, strict=True)):
        if (first := firsts.setdefault(file.group, k)) != k:
            if part.signals != parts[first].signals or set(part.values) != set(parts[first].values):
                raise InputError(f"{file.name}: {_content(part)}, but {files[first].name} {_content(parts[first])}")
            parts[k] = _on_clock_of(part, parts[first])
            numbers.append(numbers[first])
            continue
        numbers.append(len(labels) + np.arange(part.signals))
        stem, own = (
            file.label.removeprefix(folder + os.sep),
            range(part.signals) if part.labels is None else part.labels,
        )
        labels += [stem] if part.signals == 1 else [f"{stem}:{label}" for label in own]
    names = [file.name for file in files]
    given = {name: joined_arrays(name, [part.given[name] for part in parts], numbers, names) for name in parts[0].given}
    truth = {
        name: joined_arrays(name, [part.truth[name] for part in parts], numbers, names)
        for name in parts[0].truth
        if len(firsts) == len(files) and all(name in part.truth and part.truth[name].ndim == 1 for part in parts)
    }
    notes = [f"{file.name}: {' '.join(part.notes)}" for file, part in zip(files, parts, strict=True)]
    notes = notes if len(notes) <= _MOST_SAID else [*notes[: _MOST_SAID - 1], "...", notes[-1]]
    return replace(
        joined(parts, numbers, (*schema.axes, *extra_axes(schema))),
        given=given,
        truth=truth,
        units=units,
        is_converted=any(part.is_converted for part in parts),
        shares={name: share for part in parts for name, share in part.shares.items()},
        labels=np.array(labels) if len(labels) > 1 else None,
        notes=(*notes, f"The {len(files):,} files are {len(labels):,} signal{'s' * (len(labels) > 1)}."),
    )


def _content(part: Observations) -> str:
    return f"holds {listing(part.values)} of {part.signals:,} signal{'s' * (part.signals > 1)}"


def _comparable(
    file: File, part: Observations, units: Mapping[str, str], lead: File, first: Observations
) -> Observations:
    if name := min(set(part.given) ^ set(first.given), default=""):
        lacking, holding = (lead, file) if name in part.given else (file, lead)
        raise InputError(f"{lacking.name}: there is no column for the input {name}, though {holding.name} has one")
    if part.axes != first.axes and set(part.values) == set(first.values):
        raise InputError(f"{file.name}: the axes are {listing(part.axes)}, but {lead.name} has {listing(first.axes)}")
    for name in ("t", *part.axes, *part.values, *part.given):
        if name in units and name not in (*part.units, *file.values) and unit_of_heading(units[name]):
            raise InputError(
                f"{file.name}: {name} has no unit here, but another file has it in {units[name]}; give it one"
            )
    try:
        return in_units(part, units)
    except InputError as error:
        raise InputError(f"{file.name}: {error}, its unit in an earlier file") from None


def _on_clock_of(part: Observations, first: Observations) -> Observations:
    """Each file's dates were counted from its own first one."""
    if part.origin is None or first.origin is None or part.origin == first.origin:
        return part
    shift = (part.origin - first.origin) / np.timedelta64(1, "s") / SECONDS[part.units["t"]]
    given = {
        name: array.assign_coords(t=array["t"] + shift) if "t" in array.dims else array
        for name, array in part.given.items()
    }
    return replace(part, times=part.times + shift, given=given)
