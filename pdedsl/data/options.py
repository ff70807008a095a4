"""What a user says about a file that the file does not say itself."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pdedsl.errors import InputError

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "yr": 31557600.0}
_UNIT_WORDS = {"sec": "s", "second": "s", "minute": "min", "hr": "h", "hour": "h", "day": "d", "year": "yr"}
_PERCENT = re.compile(r"(-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?) ?%")


@dataclass(frozen=True)
class Link:
    """One `--map name@position=source`."""

    name: str
    position: tuple[float, ...]
    source: str


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name."""

    map: Mapping[str, str] | Sequence[str] = ()
    axes: str | Sequence[str] | None = None
    time_unit: str | None = None
    sheet: str | int | None = None
    rows: str | None = None
    std: str | float | Sequence[str] | Mapping[str, str | float] | None = None
    dates: str | None = None
    decimal: str | None = None
    gap: float | None = None
    # Coordinates and inputs that the file lacks.
    set: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.dates not in (None, "day-first", "month-first"):
            raise InputError(f"--dates is day-first or month-first, not {self.dates!r}")
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal is point or comma, not {self.decimal!r}")
        # A misspelt option is refused before any file is opened.
        self.links(), self.unit(), self.lines()

    def links(self) -> list[Link]:
        if isinstance(self.map, Mapping):
            return [_link(f"{name}={source}") for name, source in self.map.items()]
        return [_link(entry) for entry in ([self.map] if isinstance(self.map, str) else self.map or ())]

    def axis_order(self) -> tuple[str, ...]:
        parts = self.axes.split(",") if isinstance(self.axes, str) else self.axes or ()
        return tuple(part.strip() for part in parts)

    def unit(self) -> str:
        word = (self.time_unit or "s").strip().lower()
        word = _UNIT_WORDS.get(word.removesuffix("s"), word)
        if word not in SECONDS:
            raise InputError(f"--time-unit is one of {', '.join(SECONDS)}, not {self.time_unit!r}")
        return word

    def lines(self) -> range | None:
        if self.rows is None:
            return None
        lines = line_range(str(self.rows))
        if not lines or lines.start < 1:
            raise InputError(f"--rows takes the first and last line numbers, such as 2-39, not {self.rows!r}")
        return lines

    def deviations(self, fields: Sequence[str]) -> dict[str, str | float]:
        """For each field that has one, a standard deviation or the place of its standard deviations."""
        return {name: entry for name, entry in self._stated(fields).items() if not _PERCENT.fullmatch(str(entry))}

    def shares(self, fields: Sequence[str]) -> dict[str, float]:
        """The standard deviations that are stated in proportion to the value."""
        found = {name: _PERCENT.fullmatch(str(entry)) for name, entry in self._stated(fields).items()}
        return {name: float(_deviation(match[1])) / 100 for name, match in found.items() if match}

    def _stated(self, fields: Sequence[str]) -> dict[str, str | float]:
        if isinstance(self.std, Mapping):
            entries = [f"{name}={value}" for name, value in self.std.items()]
        elif self.std is None or isinstance(self.std, Sequence) and not isinstance(self.std, str):
            entries = list(self.std or ())
        else:
            entries = [str(self.std)]
        found: dict[str, str | float] = {}
        for entry in entries:
            name, equals, value = (part.strip() for part in str(entry).partition("="))
            if equals and name not in fields:
                raise InputError(f"--std {entry}: {name!r} is not an observed field; those are {', '.join(fields)}")
            found |= {name: _deviation(value)} if equals else dict.fromkeys(fields, _deviation(name))
        return found


def line_range(text: str) -> range | None:
    """`2-39`, `2:39` or `2-`, with both ends included."""
    match = re.fullmatch(r"\s*(\d{1,12})?\s*[-:]\s*(\d{1,12})?\s*", text)
    return range(int(match[1] or 1), int(match[2] or 10**12) + 1) if match else None


def _deviation(text: str) -> str | float:
    try:
        value = float(text)
    except ValueError:
        return text
    if not 0 < value < math.inf:
        raise InputError(f"--std {text}: a standard deviation is a positive number")
    return value


def _link(entry: str) -> Link:
    target, _, source = (part.strip() for part in str(entry).partition("="))
    name, at, place = (part.strip() for part in target.partition("@"))
    if not name or not source:
        raise InputError(f"--map {entry}: write the family's name, then the file's, as in u=usol or T@3=sensor_1")
    try:
        position = tuple(float(part) for part in place.split(",")) if at else ()
    except ValueError:
        position = (math.nan,)
    if not all(map(math.isfinite, position)):
        raise InputError(f"--map {entry}: the position after @ is one number for each axis, as in T@3 or T@1,2")
    return Link(name, position, source)
