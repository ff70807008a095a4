"""Coordinates written in a column's heading: `T80cm`, `u(x=0.5)`, `u (K) @ t=0.2`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pdedsl.data.names import TIME_WORD, listing, unit_in, without_unit
from pdedsl.data.options import SECONDS
from pdedsl.errors import InputError

_NUMBER = r"[+-]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_ASSIGNED = re.compile(rf"([^\W\d_]+) ?= ?({_NUMBER}) ?([^\W\d_]*)(?![^\W\d_]| ?=)")
_APPENDED = re.compile(rf"((?:[^\W\d_]+[_ ])*?[^\W\d_]*)([_ @(\[]*)({_NUMBER})[_ ]?([^\W\d_]*)[)\]]?")
_LENGTHS = {"nm", "um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "mm", "cm", "dm", "m", "km", "in", "ft"}
_DURATIONS = {*SECONDS, "sec", "hr", "day", "days"}


@dataclass(frozen=True)
class Heading:
    """`at` maps each coordinate to its value; the key is "" where the heading does not say which coordinate."""

    quantity: str
    at: dict[str, float]
    units: tuple[str, ...]
    may_be_serial: bool = False
    # Of the quantity itself, where it stands before the coordinates.
    unit: str = ""


def parse_heading(label: str, coordinates: Sequence[str]) -> Heading | None:
    def coordinate(word: str) -> str | None:
        same = [name for name in coordinates if name == word] or [n for n in coordinates if n.lower() == word.lower()]
        return same[0] if same else "t" if "t" in coordinates and TIME_WORD.fullmatch(word) else None

    if matches := list(_ASSIGNED.finditer(label)):
        at = {coordinate(match[1]) or "": _number(match[2]) for match in matches}
        stem, units = label[: matches[0].start()].rstrip(" @_([,"), tuple(match[3].lower() for match in matches)
        return None if "" in at else Heading(without_unit(stem), at, units, unit=unit_in(stem))

    match = _APPENDED.fullmatch(label) or _APPENDED.fullmatch(without_unit(label))
    if not match:
        return None
    quantity, joint, number, unit = match[1], match[2], match[3], match[4].lower()
    # In `T-5cm` the dash may or may not be a sign.
    if (unit and unit not in _LENGTHS | _DURATIONS) or (quantity and not joint and number[0] in "+-"):
        return None
    stem, _, last = quantity.replace(" ", "_").rpartition("_")
    axis = "t" if unit in _DURATIONS else ""
    if last in coordinates and not (last == "t" and unit in _LENGTHS):
        quantity, axis = quantity[: len(stem)], last
    return Heading(quantity, {axis: _number(number)}, (unit,), not unit and "@" not in joint and number.isdigit())


def check_headings(field: str, labels: Sequence[str], headings: Sequence[Heading]) -> None:
    hint = f"give each position, as in --map '{field}@POSITION={labels[0]}'"
    if len({unit for heading in headings for unit in heading.units[:1] if unit}) > 1:
        raise InputError(f"the headings {listing(labels)} mix units; {hint}")
    numbers = sorted(value for heading in headings for value in heading.at.values())
    # With no unit, T_0, T_25, T_50 are positions, but T1, T2, T3 and probe_10, probe_20 need not be.
    spread = len(numbers) > 1 and numbers[-1] >= 10 and all(b - a != 1 for a, b in pairwise(numbers))
    named = headings[0].quantity.casefold() in (field.casefold(), "")
    if all(heading.may_be_serial for heading in headings) and not (spread and named):
        raise InputError(f"the numbers in {listing(labels)} could be positions or serial numbers; {hint}")


def _number(text: str) -> float:
    return float(text.replace(",", "."))
