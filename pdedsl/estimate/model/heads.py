"""The estimator's outputs as one vector: a number for each constant and spline weights for each function."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
import sympy as sp

from pdedsl.codegen.cubic import KNOT_COUNTS
from pdedsl.data.observations import Observations
from pdedsl.estimate.model.magnitudes import magnitudes_of
from pdedsl.language.calculus import Jet
from pdedsl.language.family import Bounds, Family, Unknown
from pdedsl.lowering.sizes import natural_sizes
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.splines import Knots, apply_along

FunctionKnots = Mapping[str, tuple[Knots, ...]]

# Along each argument, by the number of arguments.
MOST_KNOTS = {1: 211, 2: 20, 3: 8, 4: 5}
# In natural sizes.
_FAR = 1e3
_TIED = 0.02


@dataclass(frozen=True)
class Heads:
    unknowns: tuple[Unknown, ...]
    knots: FunctionKnots
    # The natural size of each unknown.
    sizes: Mapping[str, float]
    # `free_parts` of the family.
    free: Mapping[str, sp.Expr] = field(default_factory=dict)
    # The names in an exponent, which are logarithms already.
    exponents: frozenset[str] = frozenset()
    # The names that the equations divide by, which cannot pass through 0.
    divisors: frozenset[str] = frozenset()

    @cached_property
    def layout(self) -> Layout:
        return Layout({unknown.name: self.knots.get(unknown.name, ()) for unknown in self.unknowns})

    def __len__(self) -> int:
        return self.layout.size

    def each(self, values: Sequence[float]) -> np.ndarray:
        """One value for each unknown, repeated over its outputs."""
        return np.repeat(np.array(values), [part.stop - part.start for part in self.layout.slices.values()] or 0)

    @cached_property
    def lower(self) -> np.ndarray:
        return self.each([unknown.lower for unknown in self.unknowns])

    @cached_property
    def upper(self) -> np.ndarray:
        return self.each([unknown.upper for unknown in self.unknowns])

    @cached_property
    def shared(self) -> np.ndarray:
        return self.each([unknown.shared for unknown in self.unknowns]).astype(bool)

    @cached_property
    def in_function(self) -> np.ndarray:
        return self.each([bool(unknown.arguments) for unknown in self.unknowns]).astype(bool)

    @cached_property
    def is_scale(self) -> np.ndarray:
        """Whether an output keeps its sign, as a diffusivity does, and so varies by factors."""
        return (self.lower >= 0) | (self.upper <= 0)

    def _among(self, names: frozenset[str]) -> np.ndarray:
        return self.each([unknown.name in names for unknown in self.unknowns]).astype(bool)

    @cached_property
    def is_divisor(self) -> np.ndarray:
        return self._among(self.divisors)

    @cached_property
    def is_exponent(self) -> np.ndarray:
        return self._among(self.exponents)

    @cached_property
    def has_prior(self) -> np.ndarray:
        return self._among(frozenset(unknown.name for unknown in self.unknowns if unknown.prior))

    @cached_property
    def moves_by_factors(self) -> np.ndarray:
        return self.is_scale & ~self.is_exponent & ~self.in_function

    @property
    def constants(self) -> dict[str, int]:
        """The place of each constant."""
        return {u.name: self.layout.slices[u.name].start for u in self.unknowns if not u.arguments}

    def magnitudes(self, values: np.ndarray) -> np.ndarray:
        """What counts as a large change of each output. `values` may hold latent terms after the heads."""
        return np.maximum(abs(values[..., : len(self)]), self.size)

    def are_unlike(self, first: np.ndarray, second: np.ndarray, factor: float = 1.5) -> np.ndarray:
        """For each row: whether some output differs by more than this factor, or is NaN."""
        first, second = first[:, : len(self)], second[:, : len(self)]
        size = np.maximum(np.minimum(abs(first), abs(second)), 0.02 * self.size * (~self.is_scale | self.in_function))
        return ~(abs(first - second) <= (factor - 1) * size).all(axis=1)

    def carried_from(self, other: Heads, values: np.ndarray) -> np.ndarray:
        """The same constants and functions, from (row, output) of heads with other knots."""
        columns = [np.zeros((len(values), 0))]
        for name, knots in self.layout.knots.items():
            old, weights = other.layout.knots[name], values[:, other.layout.slices[name]]
            if old != knots:
                shaped = weights.reshape(len(values), *(along.count for along in old))
                weights = apply_along([_refinement(*pair) for pair in zip(old, knots, strict=True)], shaped)
            columns.append(weights.reshape(len(values), -1))
        return np.hstack(columns)

    @cached_property
    def size(self) -> np.ndarray:
        return np.minimum(self.each([self.sizes[unknown.name] for unknown in self.unknowns]), self.upper - self.lower)

    @cached_property
    def typical(self) -> np.ndarray:
        """The guess or the prior's middle, or else a value of natural size inside the bounds."""
        inside = np.clip(self.size, self.lower + self.size / 4, self.upper - self.size / 4)
        inside = np.where(self.upper <= 0, np.maximum(self.upper - self.size, self.lower + self.size / 2), inside)
        expected = self.each([math.nan if unknown.expected is None else unknown.expected for unknown in self.unknowns])
        return np.where(np.isnan(expected), inside, self.off_bounds(expected))

    def clipped(self, unknowns: np.ndarray) -> np.ndarray:
        """Within the bounds. Columns after the heads stay as they are."""
        return np.hstack([unknowns[:, : len(self)].clip(self.lower, self.upper), unknowns[:, len(self) :]])

    def off_bounds(self, values: np.ndarray) -> np.ndarray:
        """A first guess on a bound is moved inside: zero diffusion is hard to solve, and a squared zero has no
        slope. Nor has a divisor that is all but infinite.
        """
        largest = np.where(self.is_divisor, _FAR * self.size, np.inf)
        values = values.clip(np.minimum(-largest, self.upper), np.maximum(largest, self.lower))
        return np.where(
            values <= self.lower,
            self.lower + self.size / 20,
            np.where(values >= self.upper, self.upper - self.size / 20, values),
        )

    def places_in(self, layout: Layout) -> np.ndarray:
        """Where each output goes in a solver's parameters."""
        parts = [layout.slices[unknown.name] for unknown in self.unknowns]
        return np.array([k for part in parts for k in range(part.start, part.stop)], int)

    @cached_property
    def anchors(self) -> dict[str, float]:
        """For each function that could be shifted by any constant: where it is taken to be 0."""
        names = [u.name for u in self.unknowns if self.free.get(u.name) == 0 and u.lower == -u.upper == -math.inf]
        return {name: min(max(0.0, self.knots[name][0].low), self.knots[name][0].high) for name in names}


def _refinement(old: Knots, new: Knots) -> np.ndarray:
    """(new, old) weights: exact where the new knots hold the old ones, else close and within the same bounds."""
    places = np.linspace(new.low, new.high, 4 * new.count)
    exact = np.linalg.lstsq(new.matrix(places), old.matrix(places))[0]
    return exact.clip(0) if exact.min() > -1e-9 else old.matrix(new.centres.clip(old.low, old.high))


def roughness(counts: Sequence[int]) -> np.ndarray:
    """R such that w.R.w sums the squared second differences of a spline with so many weights; planes cost nothing."""
    total = np.zeros((math.prod(counts),) * 2)
    for first in range(len(counts)):
        for second in range(len(counts)):
            orders = [(axis == first) + (axis == second) for axis in range(len(counts))]
            factors: list[np.ndarray] = [np.diff(np.eye(n), k, axis=0) for n, k in zip(counts, orders, strict=True)]
            operator = reduce(np.kron, factors)
            total += operator.T @ operator
    return total


def visited(family: Family, data: Observations, argument: str) -> np.ndarray:
    """(signal, 2): the range of a coordinate or a field in each signal. An unobserved field gets NaN."""
    if argument in data.values:
        values = data.values[argument].real
        return np.stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)], axis=1)
    span: Bounds = (math.nan, math.nan)
    if argument == "t":
        times = [data.times[0], data.times[-1], *(start.time for start in family.starts)]
        span = (min(times), max(times))
    elif argument in family.axis_names:
        span = family.axis(argument).ends
    return np.tile(span, (data.signals, 1))


def argument_ranges(family: Family, data: Observations) -> dict[str, np.ndarray]:
    arguments = {argument for unknown in family.unknowns for argument in unknown.arguments}
    return {argument: visited(family, data, argument) for argument in arguments}


def stored_knots(entries: Mapping[str, Sequence[tuple[float, float, int]]]) -> FunctionKnots:
    return {name: tuple(Knots(*along) for along in entry) for name, entry in entries.items()}


def _beyond_clipping(values: np.ndarray, low: float, high: float) -> Bounds:
    """Where many readings share one end of their range, the field itself may go well past it."""
    return (
        low - (high - low) / 2 * bool(np.mean(values == low) > _TIED and low),
        high + (high - low) / 2 * bool(np.mean(values == high) > _TIED and high),
    )


def _hidden_range(family: Family, data: Observations, name: str) -> np.ndarray:
    """That of the observed fields. Without any, that of the field's stated start and ends, or its natural size."""
    fields = [field.name for field in family.fields if field.name in data.values and not field.is_lumped]
    if fields and family.measurable[name]:
        return np.concatenate([visited(family, data, other) for other in fields])
    own = Jet.of(name)
    stated = [start.value for start in family.starts if start.field == name and start.value is not None]
    stated += [own - c.residual / c.residual.diff(own) for c in family.conditions if c.residual.free_symbols == {own}]
    levels = {float(value) for value in map(sp.expand, stated) if value.is_number}
    if len(levels) < 2:
        levels |= {0.0, 2 * natural_sizes(family, *magnitudes_of(family, data))[name]}
    return np.array(list(levels))


def choose_knots(family: Family, data: Observations, detail: float = 1) -> dict[str, tuple[Knots, ...]]:
    """Knots over all that the data visited. An unobserved field is taken to range like the observed ones."""
    knots = {}
    for unknown in (unknown for unknown in family.unknowns if unknown.arguments):
        count, spans = 3 + round((KNOT_COUNTS[len(unknown.arguments)] - 3) * detail ** (1 / len(unknown.arguments))), []
        count = min(count, MOST_KNOTS[len(unknown.arguments)])
        for argument in unknown.arguments:
            ranges = visited(family, data, argument)
            if np.isnan(ranges).all():
                ranges = _hidden_range(family, data, argument)
            low, high = float(np.nanmin(ranges)), float(np.nanmax(ranges))
            if argument in data.values:
                low, high = _beyond_clipping(data.values[argument].real, low, high)
            spans.append(Knots(low, high if high > low else low + (abs(low) or 1), count))
        knots[unknown.name] = tuple(spans)
    return knots
