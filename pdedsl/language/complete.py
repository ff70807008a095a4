"""Adds the lines that a family leaves out, from the data's extent or from defaults."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pdedsl.language.calculus import derivative_order
from pdedsl.language.checker import check_family
from pdedsl.language.family import Axis, Bounds, Family
from pdedsl.language.printing import number


def complete(family: Family, extents: Mapping[str, Bounds] | None = None, measured: bool = True) -> Family:
    """A family with a domain and boundaries. `extents` holds the data's range along each axis and t, if any."""
    lines = list(family.assumed)
    axes = {axis.name: axis for axis in family.axes}
    if extents and family.open_axes:
        axes = {name: Axis(name) for name in extents if name != "t"}
    for name, axis in axes.items():
        if axis.bounds is None:
            lines.append(_range(name, _domain(axis, extents)))
    if family.time.bounds is None and not family.steady:
        lines.append(_range("t", _duration(family, extents)))
    family = check_family(family.source, tuple(lines))
    for field, name in family.unbounded:
        lines += _boundary(family, field, family.axis(name), measured=measured and bool(extents))
    if any(line.startswith("periodic") for line in lines):
        periodic = {line.split()[1] for line in lines if line.startswith("periodic")}
        lines = [line for line in lines if not any(f" at {name} = " in line for name in periodic)]
    family = check_family(family.source, tuple(dict.fromkeys(lines)))
    if extents and any(axis.is_unbounded for axis in family.axes):
        return replace(family, axes=tuple(_windowed(axis, extents[axis.name]) for axis in family.axes))
    return family


def in_context(family: Family, **changes: Any) -> Family:
    """Checked again, with these parts of its `Context` replaced."""
    context = replace(family.source.context, **changes)
    if context == family.source.context:
        return family
    return check_family(replace(family.source, context=context), family.assumed)


def lasting_until(family: Family, end: float) -> Family:
    """If the family has no time range, with one from its start to `end`."""
    start = family.starts[0].time if family.starts else 0.0
    if family.time.bounds or not start < end < math.inf:
        return family
    return check_family(family.source, (*family.assumed, _range("t", (start, end))))


def _windowed(axis: Axis, extent: Bounds) -> Axis:
    """With the stretch from its finite end, if it has one, to the farthest data."""
    low, high = (end if math.isfinite(end) else seen for end, seen in zip(map(axis.end, (0, 1)), extent, strict=True))
    return replace(axis, window=(low, high)) if axis.is_unbounded and low < high else axis


def _range(name: str, bounds: Bounds) -> str:
    return f"{name} in [{number(bounds[0])}, {number(bounds[1])}]"


def _domain(axis: Axis, extents: Mapping[str, Bounds] | None) -> Bounds:
    if extents:
        low, high = extents[axis.name]
        for mark in axis.marks:
            low, high = (mark, high) if mark - low <= high - mark and mark < high else (low, mark)
        return low, high
    mark = axis.marks[0] if axis.marks else 0.0
    return (0.0, mark) if mark > 0 else (mark, mark + 1)


def _duration(family: Family, extents: Mapping[str, Bounds] | None) -> Bounds:
    start = family.starts[0].time if family.starts else None
    if not extents or "t" not in extents:
        return (start or 0.0, (start or 0.0) + 1)
    low, high = extents["t"]
    if start is None:
        return low, high
    return (low, start) if start >= high and low < start else (start, high)


def _boundary(family: Family, field: str, axis: Axis, measured: bool) -> list[str]:
    has_centre = (axis.name == "r" or bool(axis.shape)) and axis.end(0) == 0
    places = [axis.end(side) for side in range(has_centre, 2)]
    ends = [f"at {axis.name} = {number(end)}" for end in places if math.isfinite(end)]
    if not ends:
        return [f"open at {axis.name} = inf"]
    if measured:
        return [f"{field} measured {end}" for end in ends]
    order = max(derivative_order(other.rate, field, axis.name) for other in family.fields)
    has_ends = any(condition.axis == axis.name for condition in family.conditions)
    has_ends |= axis.is_unbounded or bool(axis.shape)
    if order != 2 and not has_ends and not family.steady:
        return [f"periodic {axis.name}"]
    names = [f"{field}_{axis.name * 2 * k}".rstrip("_") for k in range(order // 2)]
    return [f"{name} = 0 {end}" for name in names for end in ends] or [f"{field} = 0 {ends[0]}"]
