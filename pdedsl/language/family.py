"""A checked family: what every backend reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from dataclasses import field as attribute
from typing import Literal

import sympy as sp

from pdedsl.language.calculus import plain
from pdedsl.language.source import Source, Span

Bounds = tuple[float, float]
# Names, each with its places along some axes.
Sensors = tuple[tuple[str, tuple[tuple[str, tuple[float, ...]], ...]], ...]
# A family of lumped states alone is solved along a ring of this name, on which nothing varies.
NO_AXIS = "@"


@dataclass(frozen=True)
class Axis:
    name: str
    bounds: Bounds | None = None
    count: int | None = None
    centred: bool = True
    periodic: bool = False
    # Positions that boundary lines name; they place the domain where no range is declared.
    marks: tuple[float, ...] = attribute(default=(), compare=False)
    # "sphere" or "cylinder", where the axis is the radius of one.
    shape: str = ""
    # The part of an unbounded axis that the data cover.
    window: Bounds | None = None

    @property
    def symbol(self) -> sp.Symbol:
        return plain(self.name)

    @property
    def ends(self) -> Bounds:
        """The bounds, in a family that has been completed; of an unbounded axis, a finite part."""
        low, high = self.end(0), self.end(1)
        if not self.is_unbounded:
            return low, high
        if self.window:
            return self.window
        if math.isfinite(low):
            return low, low + max(1.0, abs(low))
        return (high - max(1.0, abs(high)), high) if math.isfinite(high) else (-1.0, 1.0)

    def end(self, side: int) -> float:
        """As it was declared, so it may be infinite."""
        assert self.bounds is not None
        return self.bounds[side]

    @property
    def is_unbounded(self) -> bool:
        return self.bounds is not None and math.isinf(self.bounds[1] - self.bounds[0])


@dataclass(frozen=True)
class TimeAxis:
    bounds: Bounds | None = None
    frames: int | None = None
    step: float | None = None
    backward: bool = False


@dataclass(frozen=True)
class Balance:
    """d(amount)/dt = supply, where the amount is nonlinear in the fields and grows with its own."""

    amount: sp.Expr
    supply: sp.Expr


@dataclass(frozen=True)
class Field:
    """The highest time derivative equals `rate`. With time order 0 the equation is steady: 0 = rate.

    Where the time order is 2, the first derivative of u is the jet of a field called u_t.
    """

    name: str
    time_order: int
    rate: sp.Expr
    is_complex: bool = False
    span: Span = attribute(default=Span(1, 1), compare=False)
    # The same equation as it was written, if that was as the change of an amount.
    balance: Balance | None = None
    # A lumped state is a field that is the same everywhere.
    is_lumped: bool = False


@dataclass(frozen=True)
class Quantity:
    """A formula of the fields, taken at `places` and integrated `over` some axes. It still varies along `axes`.

    It is a definition that data may hold, or a reading such as c(x=0), which formulas use as the jet of its name.
    """

    name: str
    formula: sp.Expr
    axes: tuple[str, ...]
    places: tuple[tuple[str, sp.Expr], ...] = ()
    over: tuple[str, ...] = ()
    span: Span = attribute(default=Span(1, 1), compare=False)

    @property
    def is_reading(self) -> bool:
        return bool(self.places or self.over)

    @property
    def formulas(self) -> list[sp.Expr]:
        return [self.formula, *(place for _, place in self.places)]


@dataclass(frozen=True)
class Unknown:
    name: str
    arguments: tuple[str, ...] = ()
    shared: bool = False
    lower: float = -math.inf
    upper: float = math.inf
    prior: Draw | None = None
    guess: float | None = None

    @property
    def expected(self) -> float | None:
        """The guess, or else the middle of the prior."""
        if self.guess is not None or self.prior is None:
            return self.guess
        centre, _, is_logged = self.prior.as_normal()
        return math.exp(centre) if is_logged else centre


@dataclass(frozen=True)
class Given:
    name: str
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class Condition:
    """`residual` = 0 at one end (side 0 or 1) of an axis.

    A storing condition holds the field's highest time derivative. A measured condition equates a derivative of the
    field to the function that `measured_name` names.
    """

    field: str
    axis: str
    side: int
    kind: Literal["stated", "storing", "no flux", "open", "measured", "regular"]
    residual: sp.Expr
    span: Span = attribute(default=Span(1, 1), compare=False)


def measured_name(field: str, axis: str, side: int, order: int) -> str:
    return f"{field}@{axis}@{side}@{order}"


@dataclass(frozen=True)
class Start:
    """A known start of a field or of its rate (`u_t`). Without a value it is measured."""

    field: str
    time: float
    value: sp.Expr | None


@dataclass(frozen=True)
class Draw:
    distribution: Literal["uniform", "loguniform", "normal", "lognormal", "gp", "binary"]
    settings: tuple[tuple[str, float], ...]

    def get(self, name: str, default: float = math.nan) -> float:
        return dict(self.settings).get(name, default)

    def as_normal(self) -> tuple[float, float, bool]:
        """Of a constant: its mean and deviation, and whether they are those of its logarithm."""
        if self.distribution == "normal":
            return self.get("mean"), self.get("std"), False
        if self.distribution == "lognormal":
            return math.log(self.get("median")), math.log(self.get("factor")), True
        is_logged = self.distribution == "loguniform"
        low, high = (math.log(self.get(end)) if is_logged else self.get(end) for end in ("low", "high"))
        return (low + high) / 2, (high - low) / math.sqrt(12), is_logged


@dataclass(frozen=True)
class Family:
    axes: tuple[Axis, ...]
    time: TimeAxis
    fields: tuple[Field, ...]
    unknowns: tuple[Unknown, ...]
    givens: tuple[Given, ...]
    conditions: tuple[Condition, ...]
    starts: tuple[Start, ...]
    # (field, axis) pairs that need boundary conditions and have none yet.
    unbounded: tuple[tuple[str, str], ...]
    # The `simulate:` block. Only simulation and scoring may read it.
    recipe: Mapping[str, Draw | sp.Expr] = attribute(hash=False)
    source: Source = attribute(compare=False, repr=False)
    # Lines added to the text for what it leaves out.
    assumed: tuple[str, ...] = attribute(default=(), compare=False)
    # `laplace(u)` or the like with no axis named, so the data decide the dimension.
    open_axes: bool = attribute(default=False, compare=False)
    # Readings and measurable definitions. Each comes after those that it uses.
    quantities: tuple[Quantity, ...] = ()
    # The definitions among them that a solve gives beside the fields.
    observed: tuple[str, ...] = ()
    # Definitions of unknown and given constants alone.
    derived: tuple[tuple[str, sp.Expr], ...] = attribute(default=(), compare=False)
    # The `observe` lines.
    sensors: Sensors = attribute(default=(), compare=False)
    # Of the names whose unit is stated, or follows from those that are.
    units: Mapping[str, str] = attribute(default_factory=dict, compare=False)
    # Of unknowns and inputs whose unit is not certain: the one that their values are in.
    presumed_units: Mapping[str, str] = attribute(default_factory=dict, compare=False)
    # Every name in the text, and the definitions that no other line uses.
    names: frozenset[str] = attribute(default=frozenset(), compare=False)
    unused: frozenset[str] = attribute(default=frozenset(), compare=False)
    # The unknowns that the context gives a value, and that are numbers in the formulas.
    fixed_unknowns: tuple[str, ...] = attribute(default=(), compare=False)
    # How the text was read, where that may surprise.
    notes: tuple[str, ...] = attribute(default=(), compare=False)

    @property
    def steady(self) -> bool:
        return all(entry.time_order == 0 for entry in self.fields)

    @property
    def field_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.fields)

    @property
    def axis_names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def space_names(self) -> tuple[str, ...]:
        """The axes that users know of."""
        return tuple(name for name in self.axis_names if name != NO_AXIS)

    @property
    def measurable(self) -> dict[str, tuple[str, ...]]:
        """What data may hold, each with the axes along which it varies."""
        fields = {field.name: () if field.is_lumped else self.axis_names for field in self.fields}
        return fields | {entry.name: entry.axes for entry in self.quantities if not entry.is_reading}

    def axes_of(self, names: Iterable[str]) -> set[str]:
        """Those along which any of these measurable quantities varies."""
        return {axis for name in names for axis in self.measurable[name]}

    @property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        """Of each unknown and given."""
        return {u.name: u.arguments for u in self.unknowns} | {g.name: g.arguments for g in self.givens}

    @property
    def has_measured_boundary(self) -> bool:
        return any(condition.kind == "measured" for condition in self.conditions)

    def axis(self, name: str) -> Axis:
        return self.axes[self.axis_names.index(name)]
