"""What the public functions share: reading data for a family, and checking options."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import fields
from numbers import Real
from typing import Any

import numpy as np

from pdedsl.data.joining import in_units
from pdedsl.data.large_files import open_stream
from pdedsl.data.observations import Observations
from pdedsl.data.options import ReadOptions
from pdedsl.data.read import Source, read
from pdedsl.data.stream import Stream
from pdedsl.errors import InputError
from pdedsl.estimate.model.alignment import align, schema_of
from pdedsl.language.checker import check_family
from pdedsl.language.complete import in_context
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Family, Given
from pdedsl.language.source import did_you_mean
from pdedsl.progress import log


def with_settings(
    family: Family, settings: Mapping[str, float] | None, guesses: Mapping[str, float] | None = None
) -> Family:
    """With the unknowns and the input functions that `settings` fix. The other settings become part of the data."""
    settable = {"t", *family.space_names, *family.arguments} - ({"t"} if family.steady else set())
    unknowns = {unknown.name for unknown in family.unknowns} - set(settings or ())
    for option, values, known in (("--set", settings, settable), ("--guess", guesses, unknowns)):
        require(isinstance(values, Mapping | None), f"{option} takes names with numbers, as in {{'D': 1.5}}")
        for name, value in (values or {}).items():
            hint = did_you_mean(name, known, f"it takes {', '.join(sorted(known)) or 'none'}")
            require(name in known, f"{option} {name}: the family has no such name to {option[2:]}; {hint}")
            require(isinstance(value, Real) and math.isfinite(value), f"{option} {name}={value}: give a finite number")
    fixed = {name: float(value) for name, value in (settings or {}).items() if name in family.arguments}
    fixed = {name: value for name, value in fixed.items() if Given(name, ()) not in family.givens}
    guessed = tuple((name, float(value)) for name, value in (guesses or {}).items())
    return in_context(family, fixed=(*family.source.context.fixed, *fixed.items()), guesses=guessed)


def placing(family: Family, settings: Mapping[str, float] | None) -> dict[str, Any]:
    """The option of reading that gives the data the coordinates and the given constants among these."""
    own = {name: value for name, value in (settings or {}).items() if name not in dict(family.source.context.fixed)}
    return {"set": own} if own else {}


def read_for(family: Family, data: Source, reading: dict[str, Any]) -> Observations:
    return read(data, schema_of(family), read_options(data, reading))


def read_options(data: Source | None, reading: dict[str, Any]) -> ReadOptions:
    known = [entry.name for entry in fields(ReadOptions)]
    for name in set(reading) - set(known):
        raise InputError(
            f"unknown option '{name}'; " + did_you_mean(name, known, f"for reading data there are {', '.join(known)}")
        )
    if data is None:
        refuse_options("a run that reads no data", **reading)
    if isinstance(data, Observations):
        refuse_options("data that have already been read", **reading)
    return ReadOptions(**reading)


def stream_for(family: Family, data: Source, reading: dict[str, Any]) -> Stream:
    return open_stream(data, schema_of(family), read_options(data, reading))


def aligned(family: Family, observations: Observations) -> tuple[Family, Observations]:
    """The family completed from the data, and the data inside its domain. Says what was read and assumed."""
    family, observations = align(family, observations)
    _require_values(observations, np.arange(observations.signals))
    say(*observations.notes, *assumptions(family))
    return family, observations


def aligned_stream(family: Family, stream: Stream) -> tuple[Family, Stream]:
    if stream.fits_in_memory:
        completed, observations = aligned(family, stream.read())
        return completed, Stream.of(observations)
    inside = stream.map(lambda part, rows: _require_values(align(family, part)[1], rows))
    return aligned(family, stream.head)[0], inside


def _require_values(observations: Observations, numbers: np.ndarray) -> Observations:
    for number in numbers[observations.empty]:
        raise InputError(f"signal {number} holds no values at all, as if its solve blew up; leave it out")
    return observations


def as_trained(family: Family, observations: Observations) -> Family:
    """A model's family for new data: what training assumed holds for data on the same domain, and is dropped
    otherwise.
    """
    bare, observations = check_family(family.source), in_units(observations, family.units)
    for axis, column in (
        zip(family.axes, observations.points.T, strict=True) if observations.axes == family.axis_names else ()
    ):
        slack = 1.01 * np.diff(np.unique(column)).max(initial=0)
        gaps = (column.min() - axis.ends[0], axis.ends[1] - column.max())
        is_measured = any(c.kind == "measured" and c.axis == axis.name for c in family.conditions)
        if is_measured or not all(-1e-6 * slack <= gap <= slack for gap in gaps):
            return bare
    return family


def say(*notes: str) -> None:
    for note in notes:
        log.info("%s", note)


def require_noise(share: float) -> None:
    require(0 <= share < np.inf, f"--noise is a share of the standard deviation, 0 or more, not {share}")


def refuse_options(case: str, **options: object) -> None:
    """Options that were given, where they would have no effect. None, False and empty mean not given; 0 does not."""
    for name, value in options.items():
        is_empty = isinstance(value, Sized) and len(value) == 0
        if value is not None and value is not False and not is_empty:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {case}; leave it out")


def refuse_gpu(case: str, device: str) -> None:
    """For work that runs on the CPU alone, where `auto` and `cpu` are both met."""
    refuse_options(f"{case}, which runs on the CPU", device=device.startswith("cuda"))


def refuse_std(case: str, names: Sequence[str], options: ReadOptions) -> None:
    """For work that weighs no samples. Naming a column or lines still has an effect: they are not read as values."""
    is_number = any(isinstance(entry, float) for entry in options.deviations(names).values())
    refuse_options(case, std=is_number or bool(options.shares(names)))


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
