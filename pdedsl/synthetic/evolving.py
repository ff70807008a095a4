"""Simulates signals of a time-dependent family."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy as sp
import xarray as xr

from pdedsl.data.observations import mesh_points
from pdedsl.errors import InputError
from pdedsl.language import limits
from pdedsl.language.family import NO_AXIS, Draw, Family
from pdedsl.lowering.system import System, lower
from pdedsl.solve.backends.devices import Placement
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import DEFAULT_TOLERANCE, Problem
from pdedsl.solve.space.adaptation import Adapted
from pdedsl.solve.space.grid import Grid, Sampling, nodes
from pdedsl.solve.space.inputs import Input, through_samples
from pdedsl.solve.space.resample import resample
from pdedsl.solve.space.splines import Spline
from pdedsl.solve.space.starts import formula_on_grid, split_parts, with_hidden_states
from pdedsl.solve.survey import UNSURVEYED, Survey
from pdedsl.solve.time.job import OK
from pdedsl.synthetic.datasets import assemble, given_values, with_sensors
from pdedsl.synthetic.truth import Truth

DEFAULT_FRAMES = 101
STATUS_NAMES = ("ok", "blew_up", "not_converged")
# By number of axes.
_OUTPUT_COUNT = {1: 96, 2: 32, 3: 16}


@dataclass(frozen=True)
class Initial:
    """Starts from a file: each state's values as (signal, *coordinates)."""

    coordinates: tuple[np.ndarray, ...]
    values: Mapping[str, np.ndarray]


def output_coordinates(family: Family) -> dict[str, np.ndarray]:
    """Where synthetic data are written: on the declared grid, or on one that shows the random fields."""
    lengths = [entry.get("length", math.inf) for entry in family.recipe.values() if isinstance(entry, Draw)]
    coordinates = {}
    if family.time.bounds:
        coordinates["t"] = np.linspace(*family.time.bounds, family.time.frames or DEFAULT_FRAMES)
    for axis in family.axes:
        wanted = 3 * (axis.ends[1] - axis.ends[0]) / min(lengths, default=math.inf)
        default = _OUTPUT_COUNT[len(family.axes)]
        count = axis.count or int(np.clip(16 * math.ceil(wanted / 16), default, 4 * default))
        coordinates[axis.name] = nodes(axis, 1 if axis.name == NO_AXIS else count)
    return coordinates


def showing_layers(family: Family, coordinates: Mapping[str, np.ndarray], adapted: Adapted) -> dict[str, np.ndarray]:
    """Graded coordinates for each axis that has no end, or a layer that its even ones would hide."""
    graded = {}
    for axis, grading, active in zip(family.axes, adapted.gradings, adapted.active, strict=True):
        even = coordinates[axis.name]
        if grading and (axis.is_unbounded or grading.lengths.min() < (even[1] - even[0]) / 4):
            first, last = grading.share(np.array(active))
            count = int(np.clip(16 * math.ceil((last - first) * grading.total / 2), len(even), 4 * len(even)))
            graded[axis.name] = grading.place(first + (last - first) * (np.arange(count) + axis.centred / 2) / count)
    return graded


@dataclass(frozen=True)
class Setup:
    """The drawn signals of a time-dependent family, ready to be solved and read at `coordinates`."""

    truth: Truth
    coordinates: Mapping[str, np.ndarray]
    initial: Initial | None = None
    scheme: str | None = None
    device: str = "auto"

    @cached_property
    def givens(self) -> dict[str, np.ndarray]:
        return given_values(self.truth, self.coordinates)

    @cached_property
    def _inputs(self) -> dict[str, Input]:
        functions = {name: values for name, values in self.givens.items() if self.truth.arguments[name]}
        drawn = {name: values for name, values in functions.items() if name not in self.truth.formulas}
        return {n: through_samples(v, [self.coordinates[a] for a in self.truth.arguments[n]]) for n, v in drawn.items()}

    @cached_property
    def _splines(self) -> dict[str, Spline]:
        return self.truth.splines | {name: entry.spline for name, entry in self._inputs.items()}

    @cached_property
    def _start_entries(self) -> dict[str, Draw | sp.Expr]:
        """What each state that no file gives starts from."""
        truth, given = self.truth, self.initial.values if self.initial else {}
        declared = {start.field: start.value for start in truth.family.starts if start.value is not None}
        entries = {n: declared.get(n, truth.recipe.get(n, sp.S.Zero)) for n in truth.start_names if n not in given}
        return {
            name: entry
            if isinstance(entry, Draw)
            else entry.replace(
                lambda node: getattr(node, "function", None) in truth.formulas,
                lambda call: truth.formulas[call.function],
            )
            for name, entry in entries.items()
        }

    @cached_property
    def problem(self) -> Problem:
        system = lower(self.truth.family, self.truth.formulas)
        knots = dict.fromkeys(self.truth.constants, ()) | {name: s.knots for name, s in self._splines.items()}
        return Problem(
            system,
            Layout.of(system, knots),
            self.truth.family.time.step,
            self.scheme,
            frozenset(name for name, entry in self._inputs.items() if entry.is_rough),
            Placement(self.device, insists=True),
            frozenset(self._inputs),
            tuple(entry for entry in self._start_entries.values() if not isinstance(entry, Draw)),
        )

    @cached_property
    def parameters(self) -> np.ndarray:
        weights = {name: spline.weights for name, spline in self._splines.items()}
        return self.problem.layout.pack(self.truth.constants | weights, self.truth.count)

    @cached_property
    def sampling(self) -> Sampling:
        space = with_sensors(self.truth.family, self.coordinates)
        return Sampling(np.sort(self.problem.system.direction * self.coordinates["t"]), mesh_points(space))

    @cached_property
    def _makers(self) -> list[Callable[[Grid, np.ndarray], list[np.ndarray]]]:
        return [self._start_maker(state.name, state.is_complex) for state in self.problem.system.own_states]

    def _start_maker(self, name: str, is_complex: bool) -> Callable[[Grid, np.ndarray], list[np.ndarray]]:
        truth, initial = self.truth, self.initial
        if initial and name in initial.values:
            values = np.broadcast_to(initial.values[name], (truth.count, *initial.values[name].shape[1:]))
            parts = split_parts(values, is_complex)
            return lambda grid, which: [
                resample(p[which], initial.coordinates, grid.coordinates, grid.axes) for p in parts
            ]
        entry, layout, parameters = self._start_entries[name], self.problem.layout, self.parameters
        if not isinstance(entry, Draw):
            return lambda grid, which: split_parts(formula_on_grid(entry, layout, parameters[which], grid), is_complex)
        others = [replace(truth, seed=(*truth.seed, 1))] * is_complex
        drawn = [source.random_start(name) for source in (truth, *others)]
        return lambda grid, which: [start.at(grid.within_windows, which) for start in drawn]

    def starts(self, grid: Grid, which: np.ndarray) -> np.ndarray:
        values = np.stack([part for make in self._makers for part in make(grid, which)], axis=1)
        if not np.isfinite(values).all():
            raise InputError(f"{self.truth.family.source.name}: the start is not finite everywhere in the domain")
        formulas = {name: entry for name, entry in self._start_entries.items() if not isinstance(entry, Draw)}
        return with_hidden_states(
            self.problem.system, values, formulas, self.problem.layout, self.parameters[which], grid
        )

    def survey(self) -> Survey:
        return self.problem.survey(self.parameters, self.starts, self.sampling, limits.STEPS)


def simulate_signals(setup: Setup, tolerance: float = DEFAULT_TOLERANCE, survey: Survey = UNSURVEYED) -> xr.Dataset:
    """Fields as (signal, t, *axes), with the inputs, each signal's status and the solver's account of itself."""
    truth, coordinates, family = setup.truth, setup.coordinates, setup.truth.family
    problem, parameters, starts, sampling = setup.problem, setup.parameters, setup.starts, setup.sampling
    system, space = problem.system, with_sensors(family, coordinates)
    counts = tuple(len(coordinates[name]) // 2 for name in family.axis_names)
    solved = problem.solve(parameters, starts, sampling, tolerance, counts, survey=survey)
    error = float(np.max(solved.error, initial=0, where=np.isfinite(solved.error)))
    if (solved.solution.status != OK).all():
        error = math.nan
    elif np.isnan(solved.error).all():
        error = problem.grid_error(solved.resolution, parameters, starts, sampling, solved.solution.values)
    states = solved.solution.values.reshape(truth.count, -1, len(sampling.times), *map(len, space))
    fields = as_fields(system, states[:, :, :: system.direction])
    status = np.array(STATUS_NAMES)[solved.solution.status]
    return assemble(truth, coordinates, fields, setup.givens, status=status, solver=str(solved.resolution), error=error)


def as_fields(system: System, values: np.ndarray) -> dict[str, np.ndarray]:
    """Each state and output by name, from an array whose second axis is the recorded ones."""
    parts = iter(values.swapaxes(0, 1))
    states = {s.name: next(parts) + 1j * next(parts) if s.is_complex else next(parts) for s in system.states}
    return states | dict(zip((entry.name for entry in system.outputs), parts, strict=False))
