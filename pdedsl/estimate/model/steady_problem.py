"""Brings a steady family and its data together on one grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.errors import InputError
from pdedsl.estimate.model.alignment import align
from pdedsl.language.calculus import Apply
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Axis, Condition, Family, measured_name
from pdedsl.lowering.system import lower
from pdedsl.solve.space.adaptation import Adaptation, Adapted
from pdedsl.solve.space.grading import Gradings
from pdedsl.solve.space.resample import is_uniform, resample
from pdedsl.solve.space.splines import apply_along
from pdedsl.solve.space.starts import split_parts
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.grids import steady_adaptation
from pdedsl.solve.steady.inputs import Inputs, on_axes
from pdedsl.solve.steady.sampling import Probe

# By number of axes: the nodes along an axis that neither the family nor an input decides.
DEFAULT_COUNT = {1: 256, 2: 48, 3: 16}


@dataclass(frozen=True)
class SteadyProblem:
    """`family` is complete, and its axes carry the counts that were declared or that the inputs decide."""

    family: Family
    data: Observations
    counts: tuple[int, ...]
    gradings: Gradings = ()

    @classmethod
    def of(cls, family: Family, data: Observations) -> SteadyProblem:
        family, data = align(family, data)
        axes, notes = tuple(_axis_for(axis, data) for axis in family.axes), assumptions(family)
        if any(old.count and old != new for old, new in zip(family.axes, axes, strict=True)):
            notes.append(f"solved on the input's own grid, {' x '.join(str(axis.count) for axis in axes)} nodes")
        counts = tuple(axis.count or DEFAULT_COUNT[len(axes)] for axis in axes)
        problem = cls(replace(family, axes=axes), replace(data, notes=(*data.notes, *notes)), counts)
        return problem.graded(problem.adaptation({}).from_formulas()) if any(a.is_unbounded for a in axes) else problem

    def adaptation(self, constants: Mapping[str, np.ndarray]) -> Adaptation:
        given = {name: array.values for name, array in self.data.given.items() if array.ndim == 1}
        points = self.data.points if len(self.data.points) else np.array([axis.ends for axis in self.family.axes]).T
        return steady_adaptation(lower(self.family), given | dict(constants), points)

    def graded(self, adapted: Adapted) -> SteadyProblem:
        wanted = zip(self.family.axes, self.counts, adapted.fewest, strict=True)
        most = 8 * DEFAULT_COUNT[len(self.counts)] // len(self.counts) ** 2
        counts = tuple(axis.count or max(count, min(fewest, most)) for axis, count, fewest in wanted)
        return replace(self, counts=counts, gradings=adapted.gradings if any(adapted.gradings) else ())

    @cached_property
    def equations(self) -> Equations:
        return Equations(self.family, self.counts, gradings=self.gradings)

    @cached_property
    def inputs(self) -> Inputs:
        """The givens and the measured boundary values."""
        inputs = {given.name: self._given(given.name, given.arguments) for given in self.family.givens}
        for condition in self.family.conditions:
            if condition.kind == "measured":
                absent = np.full((self.data.signals, len(self.data.point)), np.nan)
                name = measured_name(condition.field, condition.axis, condition.side, 0)
                inputs[name] = self.along_boundary(condition, self.data.values.get(condition.field, absent))
        return inputs

    def _given(self, label: str, arguments: tuple[str, ...]) -> np.ndarray:
        given = self.data.given[label]
        values = np.asarray(given.values, float)
        for k, name in enumerate(arguments):
            line = self.equations.grid.within_windows[self.family.axis_names.index(name)]
            matrix, count = _between(self.family.axis(name), given[name].values.astype(float), line, label), len(line)
            if matrix.shape != (count, count) or not np.array_equal(matrix, np.eye(count)):
                values = np.moveaxis(apply_along([matrix], np.moveaxis(values, k + 1, -1)), -1, k + 1)
        return on_axes(values, arguments, self.family.axis_names)

    def along_boundary(self, condition: Condition, values: np.ndarray) -> np.ndarray:
        """(row, sample) carried to the nodes at a measured end."""
        from scipy.interpolate import griddata

        names, axis = self.family.axis_names, self.family.axis(condition.axis)
        k, end, places = names.index(axis.name), axis.ends[condition.side], self.data.points[self.data.point]
        there = np.isfinite(values) & on_boundary(self.family, self.data, condition)
        if (
            not there.any(axis=1).all()
            or np.iscomplexobj(values)
            or self.equations.lowered.order(condition.field, axis.name) > 2
        ):
            place = f"{axis.name} = {end:g}"
            hint = f"state it, as in `{condition.field} = 0 at {place}`"
            raise InputError(f"the data do not give the boundary of {condition.field} at {place}; {hint}")
        lines = [line for other, line in enumerate(self.equations.grid.coordinates) if other != k]
        rows = []
        for row, used in zip(values, there, strict=True):
            along, first = np.unique(np.delete(places[used], k, axis=1), axis=0, return_inverse=True)
            means = np.bincount(first, row[used]) / np.bincount(first)
            if not lines or len(means) == 1:
                rows.append(np.full([len(line) for line in lines], means[0]))
            elif len(lines) == 1:
                inside = lines[0].clip(along[0, 0], along[-1, 0])
                rows.append(resample(means, [along[:, 0]], [inside], [self.family.axes[1 - k]], degree=3))
            else:
                linear, nearest = (griddata(along, means, tuple(np.ix_(*lines)), way) for way in ("linear", "nearest"))
                rows.append(np.where(np.isnan(linear), nearest, linear))
        return on_axes(np.array(rows), [name for name in names if name != axis.name], names)

    @cached_property
    def observed(self) -> np.ndarray:
        """(signal, state, sample), with NaN for a gap or a field that was not observed."""
        absent = np.full((self.data.signals, len(self.data.point)), np.nan)
        parts = []
        for field in self.family.fields:
            values = self.data.values.get(field.name, absent)
            parts += [np.where(np.isnan(values), np.nan, part) for part in split_parts(values, field.is_complex)]
        return np.stack(parts, axis=1)

    def solutions(self) -> np.ndarray:
        """The observed values as (signal, state, *grid), with NaN at the nodes that have none."""
        if not self.data.values:
            raise InputError(
                f"--supervised needs solutions, but the data hold no {' or '.join(self.family.field_names)}"
            )
        if self.probe.index.shape[1] > 1:
            raise InputError("--supervised needs the solutions on the same uniform grid as the inputs")
        padded = [count + 2 * ghosts for count, ghosts in zip(self.counts, self.equations.scheme.ghosts, strict=True)]
        node = np.array(np.unravel_index(self.probe.index[:, 0], padded)).T - self.equations.scheme.ghosts
        values = np.full((self.data.signals, *self.equations.shape), np.nan)
        values[(..., *node.T)] = self.observed
        return values

    @cached_property
    def probe(self) -> Probe:
        """Reads a solution at the samples."""
        return Probe(self.equations, self.data.points[self.data.point])

    def with_positive_conductivities(self) -> Family:
        """An unknown that multiplies a field's own second derivative is a conductivity, and stays positive."""
        positive = {f.function if isinstance(f, Apply) else str(f) for f in self.equations.conductivities}
        unknowns = [
            replace(u, lower=max(u.lower, 0.0)) if u.name in positive and u.upper > 0 else u
            for u in self.family.unknowns
        ]
        return replace(self.family, unknowns=tuple(unknowns))


def on_boundary(family: Family, data: Observations, condition: Condition) -> np.ndarray:
    """Which samples lie at the end where the condition holds."""
    axis = family.axis(condition.axis)
    places = data.points[data.point, family.axis_names.index(axis.name)]
    return abs(places - axis.ends[condition.side]) <= 1e-5 * (axis.ends[1] - axis.ends[0])


def _axis_for(axis: Axis, data: Observations) -> Axis:
    """The axis with the nodes of the finest input, if they fit the domain and are not far coarser than declared."""
    lines = [given[axis.name].values.astype(float) for given in data.given.values() if axis.name in given.dims]
    line, (low, high) = max(lines, key=len, default=np.zeros(0)), axis.ends
    if axis.is_unbounded or len(line) < 8 or not is_uniform(line, 1e-3):
        return axis
    intervals, offset = np.array([high - low, line[0] - low]) * (len(line) - 1) / np.ptp(line)
    if abs(intervals - round(intervals)) > 0.01 or abs(2 * offset - round(2 * offset)) > 0.01:
        return axis
    centred = bool(round(2 * offset) % 2)
    count = round(intervals) + (not centred and not axis.periodic)
    return replace(axis, count=count, centred=centred) if max(8, (axis.count or 0) / 5) <= count else axis


def _between(axis: Axis, have: np.ndarray, want: np.ndarray, name: str) -> np.ndarray:
    """Linear interpolation as a (new, old) matrix. The outermost value holds for up to one spacing further."""
    reach = 1.01 * np.diff(have).max(initial=0)
    if have[0] - reach > want[0] or have[-1] + reach < want[-1]:
        spans = f"{axis.name} from {have[0]:g} to {have[-1]:g}, but the domain is [{axis.ends[0]:g}, {axis.ends[1]:g}]"
        raise InputError(f"{name} is missing in part of the domain: it covers {spans}")
    count, period = len(have), axis.ends[1] - axis.ends[0]
    index = np.arange(count)
    if axis.periodic and np.ptp(have) < period * (1 - 1e-6):
        have, index = np.r_[have[-1] - period, have, have[0] + period], np.arange(-1, count + 1)
    position = np.interp(want, have, index)
    position = np.where(abs(position - position.round()) < 0.01, position.round(), position)
    below, matrix = np.floor(position).astype(int), np.zeros((len(want), count))
    matrix[np.arange(len(want)), below % count] += 1 - (position - below)
    matrix[np.arange(len(want)), (below + 1) % count] += position - below
    return matrix
