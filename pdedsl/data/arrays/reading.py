"""Named arrays to Observations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from pdedsl.data.arrays.array_files import Stored
from pdedsl.data.arrays.layout import Arranger, Coordinate, Layout, lost_axis, monotonic, spelling
from pdedsl.data.dates import elapsed, parse_dates
from pdedsl.data.joining import joined
from pdedsl.data.names import Names, extra_axes, is_axis_name, known_units, unit_in
from pdedsl.data.observations import Observations, Schema, mesh_points
from pdedsl.data.options import ReadOptions
from pdedsl.data.samples import Place, check_deviations, checked, from_rows
from pdedsl.errors import InputError


def read_arrays(arrays: Mapping[str, Stored], schema: Schema, options: ReadOptions) -> Observations:
    for link in options.links():
        if link.position:
            raise InputError(f"--map {link.name}@...: a position names a column of a table, but these are arrays")
    if options.rows is not None:
        raise InputError("--rows takes lines of a table, but these are arrays")
    if options.decimal is not None:
        raise InputError("--decimal is for numbers that are written as text, but these are arrays")
    Names(list(arrays), schema, options, "array").refuse_present(options.set)
    constants = {name: Stored(np.array([float(value)])) for name, value in options.set.items()}
    return _Reader({**arrays, **constants}, schema, options).read()


class _Reader:
    def __init__(self, arrays: Mapping[str, Stored], schema: Schema, options: ReadOptions) -> None:
        self.arrays, self.schema, self.options = arrays, schema, options
        self.names = Names(list(arrays), schema, options, "array")
        self.origin: np.ndarray | None = None

    def read(self) -> Observations:
        schema, names = self.schema, self.names
        named = self.find("signal", "signal_label")
        fields, givens = self.find(*schema.fields), self.find(*schema.givens)
        time = () if schema.steady else ("t",)
        labels = self.find(*time, *schema.axes, *extra_axes(schema))
        functions = {**schema.unknowns, **schema.givens}
        beside = self.find(*schema.unknowns, *(f"{f}_{axis}" for f in functions for axis in functions[f]), exact=True)
        for source in self.options.deviations(schema.fields).values():
            if isinstance(source, str):
                names.require(source, "--std")
        if not fields and not (schema.steady and givens):
            fields = self.lone_field(bool(set(labels) - {"t"}))

        axes = (*schema.axes, *(axis for axis in extra_axes(schema) if axis in labels))
        found = {name: self.coordinate(label, name == "t") for name, label in labels.items()}
        if not fields and len(schema.givens[next(iter(givens))]) < len(axes):
            raise names.missing(*schema.fields)
        groups = dict[tuple[str, ...], dict[str, str]]()
        for name, label in (fields or dict([next(iter(givens.items()))])).items():
            groups.setdefault(schema.axes_of(name, axes), {})[name] = label
        (own, lead), *others = sorted(groups.items(), key=lambda entry: -len(entry[0]))
        first, arranger, layout, vectors = self.samples(time + own, found, lead, self.options.axis_order())
        parts = [first, *(self.samples(time + own, found, group, ())[0] for own, group in others)]
        vectors = {name: coordinate.values for name, coordinate in found.items()} | vectors
        given = {name: self.given(arranger, vectors, name, label, beside) for name, label in givens.items()}
        signals = _signal_count({name: array for part in parts for name, array in part.values.items()}, given)
        for spare in (names.labels[index] for index in names.spare() if signals > 1 and not arranger.order):
            if is_axis_name(spare) and self.arrays[spare].values.size == signals:
                raise lost_axis(spare, layout)
        truth = {name: self.truth(name, beside, vectors, signals) for name in schema.unknowns if name in beside}
        texts = {name: [self.arrays[label].unit, unit_in(label)] for name, label in (fields | givens | labels).items()}
        texts |= {name: [self.arrays[name].unit] for name in truth if name in self.arrays}
        return replace(
            joined(parts, [np.arange(signals)] * len(parts), axes),
            given={name: _for_signals(array, signals) for name, array in given.items()},
            truth={name: array for name, array in truth.items() if array is not None},
            notes=tuple(names.remarks),
            labels=_labels(self.arrays[[*named.values()][-1]].values, signals) if named else None,
            units=known_units(texts) | ({} if self.origin is None else {"t": self.options.unit()}),
            origin=self.origin,
        )

    def samples(
        self, wanted: tuple[str, ...], found: Mapping[str, Coordinate], group: Mapping[str, str], order: tuple[str, ...]
    ) -> tuple[Observations, Arranger, Layout, dict[str, np.ndarray]]:
        """Of arrays that vary along the same coordinates, and how the first one is laid out."""
        lead, label = next(iter(group.items()))
        arranger = self.with_lone_coordinate(Arranger(wanted, found, self.schema, order), label)
        layout = self.layout(arranger, lead, label)
        vectors = arranger.vectors(self.arrays[label].values.shape, layout)
        self.names.remarks.append(f"{label} has axes {spelling(layout)}")
        if assumed := [name for name in arranger.wanted if name not in arranger.found]:
            self.names.remarks.append(f"{', '.join(assumed)} from the family")
        values = {name: self.rows(arranger, layout, name, group[name]) for name in group if name in self.schema.fields}
        if len({array.shape[1] for array in values.values()}) > 1:
            raise InputError(f"the fields {', '.join(values)} differ in shape")
        axes = tuple(name for name in wanted if name != "t")
        times, positions, paired = _places(layout, vectors, axes)
        data = from_rows(axes, times, positions, values, self.deviations(arranger, layout, values), paired)
        return data, arranger, layout, vectors

    def find(self, *wanted: str, exact: bool = False) -> dict[str, str]:
        labels = {}
        for name in wanted:
            found = self.names.find(name, exact)
            self.names.require_same(name, found)
            if found:
                labels[name] = self.names.labels[found[0]]
        return labels

    def lone_field(self, has_places: bool) -> dict[str, str]:
        spare = {i: self.arrays[self.names.labels[i]].values for i in self.names.spare()}
        spare = {i: array for i, array in spare.items() if array.dtype.kind in "biufc" and array.size > 1}
        found = [i for i, array in spare.items() if array.squeeze().ndim > 1] or list(spare)
        candidates = self.schema.candidates(has_places or any(spare[i].squeeze().ndim > 1 for i in found))
        if len(found) != 1 or len(candidates) != 1:
            raise self.names.missing(*candidates)
        self.names.take(candidates[0], found, only=True)
        return {candidates[0]: self.names.labels[found[0]]}

    def with_lone_coordinate(self, arranger: Arranger, field: str) -> Arranger:
        absent = [name for name in arranger.wanted if name not in arranger.found]
        fitting = {}
        for index in self.names.spare() if len(absent) == 1 else ():
            label = self.names.labels[index]
            vector = self.arrays[label].values.squeeze()
            if vector.ndim == 1 and vector.dtype.kind in "iufMm" and monotonic(vector):
                trial = replace(arranger, found={**arranger.found, absent[0]: self.coordinate(label, absent == ["t"])})
                if trial.fitting(self.arrays[field]):
                    fitting[index] = trial
        if not fitting:
            return arranger
        self.names.require_same(absent[0], list(fitting))
        self.names.take(absent[0], list(fitting), only=True)
        return next(iter(fitting.values()))

    def place(self, label: str) -> Place:
        shape = self.arrays[label].values.shape
        return lambda index: f"array {label!r} at index {[int(i) for i in np.unravel_index(index, shape)]}"

    def numbers(self, label: str, allow_complex: bool = False, allow_gaps: bool = True) -> np.ndarray:
        values = self.arrays[label].values
        if values.dtype.kind not in "biufc":
            raise InputError(f"array {label!r} is not a plain array of numbers (pickled objects are never loaded)")
        if not values.size:
            raise InputError(f"array {label!r} is empty")
        if self.options.gap is not None:
            values = np.where(values == self.options.gap, np.nan, values)
        return checked(values, self.place(label), allow_complex, allow_gaps)

    def coordinate(self, label: str, is_time: bool = False) -> Coordinate:
        stored = self.arrays[label]
        values = stored.values
        if is_time and values.dtype.kind in "MmUO" and values.size:
            dates = parse_dates(values.ravel(), self.place(label), self.options).reshape(values.shape)
            self.origin = dates.min() if self.origin is None else self.origin
            values, remark = elapsed(dates, self.options, self.origin)
            values = checked(values, self.place(label), allow_gaps=False)
            self.names.remarks.append(remark)
        else:
            values = self.numbers(label, allow_gaps=False)
        if values.squeeze().ndim <= 1:
            return Coordinate(values.ravel(), stored.dims[0] if len(stored.dims) == 1 else None)
        varying = [axis for axis in range(values.ndim) if np.ptp(values, axis=axis).any()]
        if len(varying) != 1:
            raise InputError(
                f"array {label!r} of shape {values.shape} is neither a vector nor a meshgrid, so it is not a "
                f"coordinate; if it is a field, say so with --map NAME={label}"
            )
        vector = np.moveaxis(values, varying[0], 0).reshape(values.shape[varying[0]], -1)[:, 0]
        return Coordinate(vector, stored.dims[varying[0]] if stored.dims else varying[0] - values.ndim)

    def layout(self, arranger: Arranger, name: str, label: str) -> Layout:
        if self.arrays[label].values.dtype.kind not in "biufc" or not self.arrays[label].values.size:
            self.numbers(label)
        return arranger.layout(label, self.arrays[label], own_name=name == label)

    def rows(self, arranger: Arranger, lead: Layout, name: str, label: str) -> np.ndarray:
        """(signal, sample)"""
        layout = self.layout(arranger, name, label)
        values = arranger.arranged(self.numbers(label, name in self.schema.complex_fields), layout)
        if any(len(group) > 1 for group in set(layout) ^ set(lead)):
            raise InputError(f"array {label!r} has axes {spelling(layout)}, but the first field has {spelling(lead)}")
        return values.reshape(len(values), -1)

    def deviations(self, arranger: Arranger, lead: Layout, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        std = {}
        stated = self.options.deviations(self.schema.fields)
        for name, source in ((name, stated[name]) for name in values if name in stated):
            if isinstance(source, str):
                label = self.names.labels[self.names.require(source, "--std")[0]]
                one_value = self.arrays[label].values.size == 1
                array = self.numbers(label).ravel() if one_value else self.rows(arranger, lead, label, label)
                if len(array) not in (1, len(values[name])):
                    raise InputError(f"--std: {label!r} has {len(array)} signals, but {name} has {len(values[name])}")
                std[name] = np.broadcast_to(array, values[name].shape)
                check_deviations(std[name], values[name], partial(_in_signal, label, values[name].shape[1]))
            else:
                std[name] = np.broadcast_to(source, values[name].shape)
        return std

    def given(
        self, arranger: Arranger, vectors: Mapping[str, np.ndarray], name: str, label: str, beside: Mapping[str, str]
    ) -> xr.DataArray:
        arguments = self.schema.givens[name]
        found = {a: arranger.found.get(a, Coordinate(vectors[a])) for a in arguments if a in vectors}
        found |= {a: self.coordinate(beside[f"{name}_{a}"], a == "t") for a in arguments if f"{name}_{a}" in beside}
        order = tuple(word for word in arranger.order if word in (*arguments, "signal"))
        if "signal" in order and self.arrays[label].values.ndim == len(arguments):
            order = tuple(word for word in order if word != "signal")
        own = Arranger(arguments, found, self.schema, order)
        layout = self.layout(own, name if arranger.found else label, label)
        coordinates = own.vectors(self.arrays[label].values.shape, layout)
        values = own.arranged(self.numbers(label, allow_gaps=False), layout)
        if any(len(group) > 1 for group in layout) or any(len(set(c)) < len(c) for c in coordinates.values()):
            raise InputError(f"array {label!r}: the input {name} needs one value at each point of a lattice")
        values = values.reshape(-1, *map(len, coordinates.values()))
        return _ascending(xr.DataArray(values, coordinates, ("signal", *arguments)))

    def truth(
        self, name: str, beside: Mapping[str, str], vectors: Mapping[str, np.ndarray], signals: int
    ) -> xr.DataArray | None:
        """The truth is only for scoring, so an array of that name that is something else does not stop the read."""
        stored, coordinates = self.arrays[beside[name]], {}
        try:
            for argument in self.schema.unknowns[name]:
                dim = f"{name}_{argument}"
                coordinates[dim] = self.coordinate(beside[dim]).values if dim in beside else vectors[argument]
            values = self.numbers(beside[name])
            dims = [f"{name}_{dim}" if dim in self.schema.unknowns[name] else dim for dim in stored.dims]
            if dims and {*dims} <= {"signal", *coordinates}:
                values = values.transpose([dims.index(dim) for dim in ("signal", *coordinates) if dim in dims])
            lengths = [len(c) for c in coordinates.values()]
            if [n for n in values.shape if n > 1] in ([n for n in (s, *lengths) if n > 1] for s in (1, signals)):
                array = xr.DataArray(values.reshape(-1, *lengths), coordinates, ("signal", *coordinates))
                return _for_signals(_ascending(array), signals)
        except (InputError, KeyError):
            pass
        self.names.remarks.append(f"{beside[name]} does not fit as the true {name}, and is ignored")
        return None


def _places(
    layout: Layout, vectors: Mapping[str, np.ndarray], axes: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Times, positions, and whether the two go in pairs."""
    shared = next((group for group in layout if len(group) > 1), ())
    if shared:
        positions = np.column_stack(np.broadcast_arrays(*(vectors[axis] for axis in axes)))
    else:
        positions = mesh_points([vectors[axis] for axis in axes]) if axes else np.empty((1, 0))
    return vectors.get("t", np.zeros(1)), positions, "t" in shared


def _labels(values: np.ndarray, signals: int) -> np.ndarray | None:
    if values.size != signals:
        return None
    texts = (value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.flat)
    return np.array([text.strip().removesuffix(".0") for text in texts])


def _in_signal(label: str, samples: int, index: int) -> str:
    return f"array {label!r}, signal {index // samples}"


def _signal_count(values: Mapping[str, np.ndarray], given: Mapping[str, xr.DataArray]) -> int:
    counts = {name: len(array) for name, array in values.items()}
    counts |= {name: len(array) for name, array in given.items() if len(array) > 1}
    if len(set(counts.values())) > 1:
        raise InputError("the numbers of signals differ: " + ", ".join(f"{n} has {c}" for n, c in counts.items()))
    return max(counts.values(), default=1)


def _ascending(array: xr.DataArray) -> xr.DataArray:
    unsorted = [dim for dim in array.coords if not array.indexes[dim].is_monotonic_increasing]
    return array.sortby(unsorted) if unsorted else array


def _for_signals(array: xr.DataArray, signals: int) -> xr.DataArray:
    return xr.DataArray(np.broadcast_to(array.values, (signals, *array.shape[1:])), array.coords, array.dims)
