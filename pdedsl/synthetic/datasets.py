"""The variables of a synthetic data set, for steady and time-dependent families alike."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import xarray as xr

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.data.stream import as_index
from pdedsl.errors import InputError
from pdedsl.language.complete import in_context
from pdedsl.language.family import NO_AXIS, Family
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
    """What is observed as (signal, *coordinates), with the inputs, each signal's status and the solver's account."""
    family, space = truth.family, with_sensors(truth.family, coordinates)
    own = dict(coordinates) | dict(zip(family.axis_names, space, strict=True))
    names = dict(family.sensors) or family.field_names
    data = xr.Dataset({name: as_variable(family, name, fields[name]) for name in names}, own).drop_vars(
        NO_AXIS, errors="ignore"
    )
    data = _at_sensors(family, data)
    for name, values in givens.items():
        # An input keeps its own coordinates where the sensors have others.
        along = {
            a if a in data.coords and np.array_equal(data[a], coordinates[a]) else f"{name}_{a}": coordinates[a]
            for a in truth.arguments[name]
        }
        # A copy, because draws are read-only views and users edit their data.
        data[name] = xr.DataArray(np.array(values), along, ("signal", *along))
    data["signal_status"] = ("signal", status)
    return data.assign_attrs(solver=solver, solver_error=error)


def with_sensors(family: Family, coordinates: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Along each axis, where a solve is read: at the places of the `observe` lines, if all of them name some."""
    space = []
    for axis in family.axes:
        lists = [dict(places).get(axis.name) for name, places in family.sensors if axis.name in family.measurable[name]]
        space.append(np.unique(np.concatenate([at or coordinates[axis.name] for at in lists or [None]])))
        if space[-1][0] < axis.end(0) or space[-1][-1] > axis.end(1):
            span = f"{axis.name} from {axis.end(0):g} to {axis.end(1):g}"
            raise InputError(f"{family.source.name}: `observe` names a place outside the domain, which has {span}")
    return space


def _at_sensors(family: Family, data: xr.Dataset) -> xr.Dataset:
    """With gaps where only another quantity is observed, and without the axes along which none is."""
    for name, places in family.sensors:
        for axis, at in places:
            data[name] = data[name].where(data[axis].isin(at))
    return data.drop_vars([axis for axis in family.space_names if not any(axis in data[name].dims for name in data)])


def as_variable(family: Family, name: str, values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """From (signal, [t,] *axes), without the axes along which it does not vary."""
    own = family.measurable[name]
    kept = values[(..., *(slice(None) if axis in own else 0 for axis in family.axis_names))]
    return ("signal", *(() if family.steady else ("t",)), *own), kept


def with_units(family: Family, data: xr.Dataset, is_converted: bool = False) -> xr.Dataset:
    """A band, an estimate and a function's own coordinate are named after what they belong to.

    A table's headings hold the units only where the text states some or the data were converted, since programs find
    columns by their names.
    """
    is_stated = is_converted or bool(family.units and in_context(family, units=()).units)
    for label, variable in data.variables.items():
        stem, _, suffix = str(label).rpartition("_")
        is_argument = suffix in family.arguments.get(stem, ())
        names = [
            label,
            stem.removesuffix("_estimate") if suffix in ("lower", "upper", "estimate") else suffix * is_argument,
        ]
        if unit := next(filter(None, map(family.units.get, map(str, names))), None):
            variable.attrs["units"] = unit
            variable.encoding |= {"heading": f"{label} [{unit}]"} if is_stated else {}
    return data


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
            if argument in truth.family.field_names and argument in data and len(good):
                # Of many signals a sample is read, and its range widened to cover the rest.
                values = data[argument].values[as_index(good[:500])]
                low, high = np.nanmin(values), np.nanmax(values)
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
