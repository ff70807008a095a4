"""Simulates signals of a time-dependent family."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
import xarray as xr

from pdedsl.data.observations import mesh_points
from pdedsl.data.stream import as_index
from pdedsl.errors import InputError
from pdedsl.language.family import Draw, Family
from pdedsl.lowering.system import System, lower
from pdedsl.solve.devices import Placement
from pdedsl.solve.grid import Grid, Sampling, nodes
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import DEFAULT_TOLERANCE, Problem
from pdedsl.solve.resample import resample, tabulate
from pdedsl.solve.starts import formula_on_grid, split_parts
from pdedsl.solve.truth import Truth

DEFAULT_FRAMES = 101
STATUS_NAMES = ("ok", "blew_up", "not_converged")
# By number of axes or arguments.
_OUTPUT_COUNT = {1: 96, 2: 32, 3: 16}
_TRUTH_COUNT = {1: 129, 2: 33, 3: 13, 4: 9}


@dataclass(frozen=True)
class Initial:
    """Starts from a file: each state's values as (signal, *coordinates)."""

    coordinates: tuple[np.ndarray, ...]
    values: Mapping[str, np.ndarray]


def output_coordinates(family: Family) -> dict[str, np.ndarray]:
    """Where made-up data are written: on the declared grid, or on one that shows the random fields."""
    lengths = [entry.get("length", math.inf) for entry in family.recipe.values() if isinstance(entry, Draw)]
    coordinates = {}
    if family.time.bounds:
        coordinates["t"] = np.linspace(*family.time.bounds, family.time.frames or DEFAULT_FRAMES)
    for axis in family.axes:
        wanted = 3 * (axis.ends[1] - axis.ends[0]) / min(lengths, default=math.inf)
        default = _OUTPUT_COUNT[len(family.axes)]
        coordinates[axis.name] = nodes(
            axis, axis.count or int(np.clip(16 * math.ceil(wanted / 16), default, 4 * default))
        )
    return coordinates


def simulate_signals(
    truth: Truth,
    coordinates: Mapping[str, np.ndarray],
    initial: Initial | None = None,
    scheme: str | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    device: str = "auto",
) -> xr.Dataset:
    """Fields as (signal, t, *axes), with the inputs, each signal's status and the solver's account of itself."""
    family = truth.family
    system = lower(family, truth.formulas)
    givens = {
        g.name: truth.on_lattice(g.name, [coordinates[a] for a in g.arguments]) for g in family.givens if g.arguments
    }
    tables = {
        n: tabulate(v, [coordinates[a] for a in truth.arguments[n]])
        for n, v in givens.items()
        if n not in truth.formulas
    }
    splines = truth.splines | {name: spline for name, (spline, _) in tables.items()}
    layout = Layout.of(system, dict.fromkeys(truth.constants, ()) | {name: s.knots for name, s in splines.items()})
    parameters = layout.pack(truth.constants | {name: s.weights for name, s in splines.items()}, truth.count)
    problem = Problem(
        system,
        layout,
        family.time.step,
        scheme,
        frozenset(n for n, (_, rough) in tables.items() if rough),
        Placement(device, insists=True),
    )
    makers = [_start_maker(truth, state.name, state.is_complex, layout, parameters, initial) for state in system.states]

    def starts(grid: Grid, which: np.ndarray) -> np.ndarray:
        values = np.stack([part for make in makers for part in make(grid, which)], axis=1)
        if not np.isfinite(values).all():
            raise InputError(f"{family.source.name}: the start is not finite everywhere in the domain")
        return values

    space = [coordinates[name] for name in family.axis_names]
    sampling = Sampling(np.sort(system.direction * coordinates["t"]), mesh_points(space))
    solved = problem.solve(parameters, starts, sampling, tolerance, tuple(len(c) // 2 for c in space))
    error = float(np.max(solved.error, initial=0, where=np.isfinite(solved.error)))
    if np.isnan(solved.error).all():
        error = problem.grid_error(solved.resolution, parameters, starts, sampling, solved.solution.values)
    fields = as_fields(system, solved.solution.values.reshape(truth.count, -1, len(sampling.times), *map(len, space)))
    axes = ("signal", "t", *family.axis_names)
    data = xr.Dataset(
        {name: (axes, fields[name][:, :: system.direction]) for name in family.field_names}, dict(coordinates)
    )
    data = data.assign({name: (("signal", *truth.arguments[name]), values) for name, values in givens.items()})
    data["signal_status"] = ("signal", np.array(STATUS_NAMES)[solved.solution.status])
    return data.assign_attrs(solver=str(solved.resolution), solver_error=error)


def as_fields(system: System, values: np.ndarray) -> dict[str, np.ndarray]:
    """Each state by name, from an array whose second axis is the real states."""
    parts = iter(values.swapaxes(0, 1))
    return {s.name: next(parts) + 1j * next(parts) if s.is_complex else next(parts) for s in system.states}


def _start_maker(
    truth: Truth, name: str, is_complex: bool, layout: Layout, parameters: np.ndarray, initial: Initial | None
) -> Callable[[Grid, np.ndarray], list[np.ndarray]]:
    if initial and name in initial.values:
        parts = split_parts(
            np.broadcast_to(initial.values[name], (truth.count, *initial.values[name].shape[1:])), is_complex
        )
        return lambda grid, which: [resample(p[which], initial.coordinates, grid.coordinates, grid.axes) for p in parts]
    declared = {start.field: start.value for start in truth.family.starts if start.value is not None}
    entry = declared.get(name, truth.recipe.get(name, sp.S.Zero))
    if not isinstance(entry, Draw):
        formula = entry.replace(
            lambda node: getattr(node, "function", None) in truth.formulas, lambda call: truth.formulas[call.function]
        )
        return lambda grid, which: split_parts(formula_on_grid(formula, layout, parameters[which], grid), is_complex)
    others = [replace(truth, seed=(*truth.seed, 1))] * is_complex
    drawn = [source.random_start(name) for source in (truth, *others)]
    return lambda grid, which: [start.at(grid.coordinates, which) for start in drawn]


def truth_tables(truth: Truth, data: xr.Dataset, signals: int) -> dict[str, np.ndarray]:
    """Where the true functions are tabulated. `data` holds the first of `signals` signals."""
    tables, good = {}, np.flatnonzero(data["signal_status"].values == "ok")
    for name, unknown in truth.unknowns.items():
        for argument in unknown.arguments:
            low, high = truth.span(argument)
            if argument in truth.family.field_names and len(good):
                # Of many signals a sample is read, and its range widened to cover the rest.
                values = data[argument].values[as_index(good[:500])]
                low, high = values.min(), values.max()
                margin = 0.3 * (high - low) * (signals > min(500, truth.count))
                low, high = low - margin, high + margin
            count = _TRUTH_COUNT[len(unknown.arguments)]
            tables[f"{name}_{argument}"] = np.linspace(low, high if high > low else low + 1, count)
    return tables


def truth_variables(truth: Truth, tables: Mapping[str, np.ndarray]) -> dict[str, xr.DataArray]:
    constants = [given.name for given in truth.family.givens if not given.arguments]
    variables = {name: xr.DataArray(truth.constants[name], dims="signal") for name in constants}
    for name, unknown in truth.unknowns.items():
        table = {f"{name}_{argument}": tables[f"{name}_{argument}"] for argument in unknown.arguments}
        values = truth.on_lattice(name, list(table.values())) if table else truth.constants[name]
        variables[name] = xr.DataArray(values, table, ("signal", *table))
    return variables
