"""Simulates signals of a steady family."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from pdedsl.data.observations import mesh_points
from pdedsl.lowering.system import lower
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.convergence import Convergence, difference_of
from pdedsl.solve.problem import DEFAULT_TOLERANCE
from pdedsl.solve.space.grading import Gradings
from pdedsl.solve.space.grid import Grid, Sampling
from pdedsl.solve.space.splines import Spline
from pdedsl.solve.steady.checks import require_well_posed
from pdedsl.solve.steady.classical import TOLERANCE, solve_steady
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.grids import adapted_by_solves, steady_adaptation
from pdedsl.solve.steady.inputs import Inputs, on_axes
from pdedsl.solve.steady.sampling import on_lattice
from pdedsl.solve.survey import UNSURVEYED, Survey
from pdedsl.synthetic.datasets import assemble, given_values, with_sensors
from pdedsl.synthetic.evolving import as_fields
from pdedsl.synthetic.truth import Truth

# By number of axes: where refinement of an undeclared grid ends.
_MOST_COUNT = {1: 8192, 2: 260, 3: 33}
_PROBES = 4


def drawn_equations(truth: Truth, counts: tuple[int, ...], gradings: Gradings = ()) -> Equations:
    formulas = {name: formula for name, formula in truth.formulas.items() if not _is_spatial(truth, name)}
    return Equations(truth.family, counts, formulas, gradings)


def _is_spatial(truth: Truth, name: str) -> bool:
    return set(truth.arguments[name]) <= set(truth.family.axis_names)


def drawn_inputs(truth: Truth, equations: Equations) -> Inputs:
    axes = truth.family.axis_names
    lines = dict(zip(axes, equations.grid.within_windows, strict=True))
    require_memory(2 * truth.count * equations.grid.size, f"{truth.count:,} fields of {equations.grid.size:,} nodes")
    inputs: dict[str, np.ndarray | Spline] = dict(truth.splines)
    inputs |= {name: on_axes(values, (), axes) for name, values in truth.constants.items()}
    for name, arguments in truth.arguments.items():
        if arguments and _is_spatial(truth, name):
            inputs[name] = on_axes(truth.on_lattice(name, [lines[a] for a in arguments]), arguments, axes)
    return inputs


def survey_steady(truth: Truth, coordinates: Mapping[str, np.ndarray]) -> Survey:
    def on(grid: Grid) -> tuple[Equations, Inputs]:
        equations = drawn_equations(truth, grid.counts, grid.gradings)
        return equations, drawn_inputs(truth, equations)

    points = mesh_points([coordinates[name] for name in truth.family.axis_names])
    adaptation = steady_adaptation(lower(truth.family, truth.formulas), truth.constants, points)
    return Survey(adaptation.spots, adapted_by_solves(adaptation, on, truth.count))


def simulate_steady(
    truth: Truth,
    coordinates: Mapping[str, np.ndarray],
    tolerance: float = DEFAULT_TOLERANCE,
    survey: Survey = UNSURVEYED,
) -> xr.Dataset:
    """Fields as (signal, *axes), with the inputs, each signal's status and the error of the grid."""
    family, space = truth.family, with_sensors(truth.family, coordinates)
    counts = tuple(len(coordinates[name]) for name in family.axis_names)
    if survey.adapted:
        wanted = zip(family.axes, counts, survey.adapted.fewest, strict=True)
        counts = tuple(axis.count or max(n, min(fewest, _MOST_COUNT[len(counts)] // 4)) for axis, n, fewest in wanted)
    equations = drawn_equations(truth, counts, survey.gradings)
    inputs = drawn_inputs(truth, equations)
    require_well_posed(equations, inputs, truth.count)
    counts, error = _refine(truth, equations, [coordinates[name] for name in family.axis_names], tolerance)
    if counts != equations.grid.counts:
        equations = drawn_equations(truth, counts, survey.gradings)
        inputs = drawn_inputs(truth, equations)
    solution = solve_steady(equations, inputs, truth.count)
    good = solution.error <= TOLERANCE
    solution.u[~good] = np.nan
    fields = as_fields(equations.lowered, on_lattice(equations, inputs, solution.u, space))
    status = np.where(good, "ok", "not_converged")
    nodes = "graded nodes" if survey.gradings else "nodes"
    solver = f"steady, order 2, {' x '.join(map(str, counts))} {nodes}"
    givens = given_values(truth, coordinates)
    return assemble(truth, coordinates, fields, givens, status=status, solver=solver, error=error)


def _refine(
    truth: Truth, equations: Equations, space: list[np.ndarray], tolerance: float
) -> tuple[tuple[int, ...], float]:
    """The grid to solve on, and its error, from a few signals solved at other spacings. A declared grid stays."""
    axes, probes = equations.grid.axes, np.arange(min(_PROBES, truth.count))
    few, most = truth.select(probes), _MOST_COUNT[len(axes)]

    def solved(counts: tuple[int, ...]) -> np.ndarray:
        other = drawn_equations(few, counts, equations.grid.gradings)
        inputs = drawn_inputs(few, other)
        solution = solve_steady(other, inputs, len(probes))
        solution.u[~(solution.error <= TOLERANCE)] = np.nan
        return on_lattice(other, inputs, solution.u, space).reshape(len(probes), len(other.scheme.inputs), -1)

    difference = partial(difference_of, equations.lowered, Sampling(np.zeros(1), mesh_points(space)))

    def largest(errors: np.ndarray) -> float:
        return float(np.nanmax(errors)) if np.isfinite(errors).any() else math.nan

    counts, convergence = equations.grid.counts, Convergence(len(probes))
    values = solved(counts)
    while (
        finer := tuple(n if a.count or 2 * n > most else 2 * n for a, n in zip(axes, counts, strict=True))
    ) != counts:
        fine = solved(finer)
        # Rounding can defeat Newton's method on a very fine grid; the last one's error is known.
        if (np.isnan(fine[:, 0, 0]) & np.isfinite(convergence.error)).any():
            break
        coarse, values, counts = values, fine, finer
        convergence.add(probes, difference(values, coarse), 2.0, accuracy=2)
        if largest(convergence.error) <= tolerance:
            break
    error = largest(convergence.error)
    if math.isnan(error) or any(axis.count for axis in axes):
        factor = 2.0 if max(counts) <= most / 2 else 0.5
        other = tuple(max(5, round(factor * (n - 1)) + 1) for n in counts)
        error = largest(difference(values, solved(other))) / abs(1 - factor**-equations.scheme.accuracy)
    return counts, error
