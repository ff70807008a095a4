"""Reads the start of a simulation from data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pdedsl.api.inputs import read_for, read_options, require, say
from pdedsl.data.joining import in_units
from pdedsl.data.observations import Observations
from pdedsl.data.read import Source, read
from pdedsl.errors import InputError
from pdedsl.estimate.model.alignment import align, schema_of
from pdedsl.language.complete import in_context
from pdedsl.language.family import Family
from pdedsl.synthetic.evolving import Initial


def _read_start(family: Family, source: Source, reading: dict[str, Any]) -> Observations:
    """A start alone needs no time."""
    try:
        return read_for(family, source, reading)
    except InputError as with_time:
        try:
            data = read(source, replace(schema_of(family), steady=True, unknowns={}), read_options(source, reading))
        except InputError:
            raise with_time from None
        return replace(data, times=np.array([family.starts[0].time if family.starts else 0.0]))


def start_from(
    family: Family, source: Source, reading: dict[str, Any]
) -> tuple[Family, Initial, dict[str, np.ndarray]]:
    """The start, and the coordinates that the family leaves to the file."""
    data = _read_start(replace(family, givens=(), quantities=()), source, reading)
    if data.grid is None:
        raise InputError("--initial needs values on a grid, but these points are scattered")
    family = in_context(family, units=tuple((dict(data.units) | dict(family.source.context.units)).items()))
    family, data = align(replace(family, givens=()), in_units(data, family.units), measured=False)
    say(*data.notes)
    first = (
        data.select_frames(len(data.times) - 1, len(data.times)) if family.time.backward else data.select_frames(0, 1)
    )
    is_whole = (
        first.grid is not None
        and first.every_point_in_every_frame
        and all(np.isfinite(v).all() for v in first.values.values())
    )
    require(is_whole, "--initial: the first frame has gaps, but a start needs a value at every point")
    assert first.grid is not None
    initial = Initial(first.grid, {name: v.reshape(len(v), *map(len, first.grid)) for name, v in first.values.items()})
    given = {axis.name: along for axis, along in zip(family.axes, first.grid, strict=True) if not axis.count}
    return family, initial, given | ({"t": data.times} if len(data.times) > 1 and not family.time.frames else {})
