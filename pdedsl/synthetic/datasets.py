"""The variables of a synthetic data set, for steady and time-dependent families alike."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import xarray as xr

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.data.stream import as_index
from pdedsl.synthetic.truth import Truth

# By number of arguments: the points along each in a true function's table.
_TRUTH_COUNT = {1: 129, 2: 33, 3: 13, 4: 9}


def given_values(truth: Truth, coordinates: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each input as (signal, *arguments), the functions before the constants."""
    functions, constants = {}, {}
    for given in truth.family.givens:
        if given.arguments:
            functions[given.name] = truth.on_lattice(given.name, [coordinates[a] for a in given.arguments])
        else:
            constants[given.name] = truth.constants[given.name]
    return functions | constants


def assemble(
    truth: Truth,
    coordinates: Mapping[str, np.ndarray],
    fields: Mapping[str, np.ndarray],
    givens: Mapping[str, np.ndarray],
    *,
    status: np.ndarray,
    solver: str,
    error: float,
) -> xr.Dataset:
    """Fields as (signal, *coordinates), with the inputs, each signal's status and the solver's account of itself."""
    family = truth.family
    axes = family.axis_names if family.steady else ("t", *family.axis_names)
    data = xr.Dataset({name: (("signal", *axes), fields[name]) for name in family.field_names}, dict(coordinates))
    for name, values in givens.items():
        # A copy, because draws are read-only views and users edit their data.
        data[name] = (("signal", *truth.arguments[name]), np.array(values))
    data["signal_status"] = ("signal", status)
    return data.assign_attrs(solver=solver, solver_error=error)


def unsolved_inputs(truth: Truth, coordinates: Mapping[str, np.ndarray]) -> Observations:
    """A steady family's inputs with no solutions, which is all that training on the equation needs."""
    given = {}
    for name, values in given_values(truth, coordinates).items():
        along = {argument: coordinates[argument] for argument in truth.arguments[name]}
        given[name] = xr.DataArray(values, along, ("signal", *along))
    axes = truth.family.axis_names
    points = mesh_points([coordinates[name] for name in axes])
    every = np.arange(len(points))
    return Observations(axes, np.zeros(1), points, np.zeros_like(every), every, {}, given=given)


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
    variables = {}
    for name, unknown in truth.unknowns.items():
        table = {f"{name}_{argument}": tables[f"{name}_{argument}"] for argument in unknown.arguments}
        values = truth.on_lattice(name, list(table.values())) if table else truth.constants[name]
        variables[name] = xr.DataArray(values, table, ("signal", *table))
    return variables
