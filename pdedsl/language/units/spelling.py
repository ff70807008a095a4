"""A unit as powers of named units, such as {"mm": 2, "s": -1}. Pint knows their sizes and dimensions."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias, TypeVar

Key = TypeVar("Key", bound=Hashable)
Unit: TypeAlias = dict[str, Fraction]

TEMPERATURE = (("[temperature]", 1),)
_LONGEST = 60
_DEGREES = re.compile(r"(?:\bdeg(?:rees?)?\.?|°|\bo)[ _]?(c|f)(?:elsius|ahrenheit)?\b", re.IGNORECASE)
_TOKEN = re.compile(
    r"\s*(?:([*/.·(])|(°?[^\W\d]+|%|°|1(?!\d)|\))(?:\^|\*\*)?(\(-?\d{1,2}/[1-9]\)|-?\d{1,2}(?:\.\d+)?)?)"
)


def product(*factors: tuple[Mapping[Key, Fraction], Fraction | int]) -> dict[Key, Fraction]:
    """Of units, each raised to a power."""
    total: dict[Key, Fraction] = {}
    for unit, power in factors:
        for name, own in unit.items():
            total[name] = total.get(name, Fraction(0)) + own * power
    return {name: power for name, power in total.items() if power}


def parse_unit(text: str) -> Unit | None:
    """`m^2/s`, `m2 s-1`, `m²/s` or `W/(m*K)`. None if it is not spelled like a unit."""
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).replace("−", "-").strip()
    if text in ("-", "1"):
        return {}
    tokens = list(_TOKEN.finditer(text[:_LONGEST]))
    if not text or sum(len(token[0]) for token in tokens) != len(text):
        return None
    # Each open bracket has its unit so far, and the sign that it will enter with.
    levels, sign = [(Unit(), 1)], 1
    for mark, name, power in (token.groups() for token in tokens):
        if mark == "(":
            levels.append((Unit(), sign))
        if mark:
            sign = -1 if mark == "/" else 1
            continue
        if name == ")" and len(levels) == 1:
            return None
        unit, sign = levels.pop() if name == ")" else ({} if name == "1" else {name: Fraction(1)}, sign)
        levels[-1] = (product((levels[-1][0], 1), (unit, sign * Fraction((power or "1").strip("()")))), levels[-1][1])
        # As in W/m K, what follows a divisor with no sign between divides too.
        sign = 1 if name == ")" else sign
    return levels[0][0] if len(levels) == 1 and not tokens[-1][1] else None


def unit_text(unit: Mapping[str, Fraction]) -> str:
    def part(name: str, power: Fraction) -> str:
        exponent = f"{float(power):g}" if 1000 % power.denominator == 0 else f"({power})"
        return name if power == 1 else f"{name}^{exponent}"

    above = [part(name, power) for name, power in unit.items() if power > 0]
    below = [part(name, -power) for name, power in unit.items() if power < 0]
    divisor = f"/({'*'.join(below)})" if len(below) > 1 else "".join(f"/{text}" for text in below)
    return ("*".join(above) or "1") + divisor


@dataclass(frozen=True)
class Measure:
    """A value in this unit is `scale` * value + `offset` in SI."""

    dimension: tuple[tuple[str, Fraction], ...]
    scale: float = 1.0
    offset: float = 0.0


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@cache
def named(name: str) -> Measure | None:
    """None for a name that pint does not know."""
    import pint

    try:
        zero, one = (_registry().Quantity(value, name).to_base_units() for value in (0.0, 1.0))
    except (pint.PintError, ValueError, TypeError):
        return None
    dimension = tuple(sorted((base, Fraction(power)) for base, power in one.dimensionality.items()))
    scale = float(f"{one.magnitude - zero.magnitude:.12g}")
    # A bare number is as likely to turn a share into % as to be a share, so such units are never converted unasked.
    return Measure(dimension, scale, zero.magnitude) if dimension or scale == 1 else Measure(((name, Fraction(1)),))


@cache
def radians_in(name: str) -> float | None:
    """None for what is no angle."""
    if named(name) is None:
        return None
    one = _registry().Quantity(1.0, name).to_base_units()
    return float(one.magnitude) if str(one.units) == "radian" else None


def counts_turns(name: str) -> bool:
    """As rpm does, which pint takes for an angular speed."""
    return named(name) is not None and "revolutions_per_" in _registry().get_name(name)


def measure(unit: Mapping[str, Fraction]) -> Measure:
    """A name that pint does not know, such as `cells`, is a dimension of its own."""
    parts = [(named(name) or Measure(((name, Fraction(1)),)), power) for name, power in unit.items()]
    dimension = product(*((dict(own.dimension), power) for own, power in parts))
    scale = math.prod(own.scale ** float(power) for own, power in parts)
    offset = parts[0][0].offset if [power for _, power in parts] == [1] else 0.0
    return Measure(tuple(sorted(dimension.items())), scale, offset)


def unit_of_heading(text: str) -> Unit | None:
    """None for what only looks like one, as in `u (raw)`."""
    unit = parse_unit(_DEGREES.sub(lambda match: f"deg{match[1].upper()}", text).removesuffix("."))
    unit = unit and {_in_its_case(name): power for name, power in unit.items()}
    return unit if unit is not None and (not unit or any(map(named, unit))) else None


def _in_its_case(name: str) -> str:
    """KPa, mTorr or SEC. An M stays, since it may be mega."""
    first = name[0] if name[0] == "M" and len(name) > 2 and not name.isupper() else name[0].lower()
    spellings = (name, name[0] + name[1:].lower(), first + name[1:], first + name[1:].lower(), name.lower())
    return next(filter(named, spellings), name) if len(name) > 1 else name


def unit_of_time(label: str, text: str) -> str:
    """Of a column of times with this heading and this `text` in its brackets: `T [S]`, `time_min`, `Time in hours`."""
    for word in [text, text.lower()] if text else re.split(r"[\W_]+", label.lower())[1:][-1:]:
        if (unit := unit_of_heading(word)) and measure(unit).dimension == (("[time]", 1),):
            return word
    return text


def _in_radians(unit: Unit) -> Measure:
    rest = measure({name: power for name, power in unit.items() if not radians_in(name)})
    size = math.prod((radians_in(name) or 1) ** float(power) for name, power in unit.items())
    return Measure(rest.dimension, rest.scale * size)


def conversion(old: str, new: str) -> tuple[float, float] | None:
    """The factor and the shift that take a value from one unit to the other; None if they are of different kinds."""
    if old == new:
        return 1.0, 0.0
    units = [parse_unit(text) or {} for text in (old, new)]
    first, second = map(measure, units)
    if first.dimension == second.dimension == (("[time]", -1),):
        # Against an angular speed, Hz counts turns; and against rpm, so does 1/min.
        has_turns = any(counts_turns(name) for unit in units for name in unit)
        is_angular = [any(counts_turns(name) or radians_in(name) for name in unit) for unit in units]
        first, second = (
            Measure(own.dimension, own.scale * math.tau)
            if any(is_angular) and not angular and (has_turns or unit_text(unit).lower().endswith(("hz", "hertz")))
            else own
            for own, unit, angular in zip((first, second), units, is_angular, strict=True)
        )
    if first.dimension != second.dimension and all(any(map(radians_in, unit)) for unit in units):
        first, second = map(_in_radians, units)
    if first.dimension != second.dimension:
        return None
    return float(f"{first.scale / second.scale:.12g}"), float(f"{(first.offset - second.offset) / second.scale:.12g}")
