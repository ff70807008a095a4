"""A table to Observations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from pdedsl.data.dates import check_clock, elapsed
from pdedsl.data.joining import joined
from pdedsl.data.names import Names, listing, natural_order
from pdedsl.data.observations import Observations, Schema
from pdedsl.data.options import line_range
from pdedsl.data.samples import (
    Records,
    check_deviations,
    count_replicates,
    differ_smoothly,
    from_records,
    proportional_level,
    refuse,
)
from pdedsl.data.tables.cells import is_gap
from pdedsl.data.tables.columns import Columns, Series, companion
from pdedsl.data.tables.table import Table
from pdedsl.errors import InputError
from pdedsl.language.units.spelling import conversion


def read_table(whole: Table, schema: Schema) -> Observations:
    Names(whole.labels, schema, whole.options, "column").refuse_present(whole.options.set)
    return _Reader(whole.with_constants(whole.options.set), schema).read()


class _Reader:
    def __init__(self, whole: Table, schema: Schema) -> None:
        self.whole, self.schema, self.options = whole, schema, whole.options
        self.names = Names(whole.labels, schema, self.options, "column")
        for link in self.names.links:
            if link.position and link.name not in schema.fields:
                raise InputError(f"--map {link.name}@...: only a field takes a position")
        self.std = {name: self.std_source(source) for name, source in self.options.deviations(schema.fields).items()}
        self.table = whole.select(self.options.lines(), less=[s for s in self.std.values() if isinstance(s, range)])
        self.blocks: dict[range, Table] = {}
        self.columns = Columns(self.table, schema, self.names)
        self.origin = self.columns.origin
        self.along = self.coordinates()
        self.labels: np.ndarray | None = None
        self.signal, self.signals = self.signal_numbers()

    def std_source(self, source: str | float) -> float | range | list[int]:
        if not isinstance(source, str):
            return source
        return not self.names.matching(source) and line_range(source) or self.names.require(source, "--std")

    def read(self) -> Observations:
        columns = self.columns
        if self.options.axes and not any(" across" in remark for remark in self.names.remarks):
            self.names.remarks.append("the headings give the layout, so --axes has no effect")
        fields = {name: self.records(name, series, self.signal) for name, series in columns.series.items()}
        inputs = {n: self.records(n, list(map(Series, found)), self.signal) for n, found in columns.givens.items()}
        observations = self.observations(fields or inputs, self.signals)
        if count_replicates(observations):
            columns.explain_replicates()
            for column in self.names.spare() if fields and not columns.signal else ():
                self.refuse_unlike_replicates(column, observations)
        truth = {name: self.constant(name, found[0]) for name, found in columns.truth.items() if found}
        return replace(
            observations,
            values=observations.values if fields else {},
            given={name: self.given(name, records) for name, records in inputs.items()},
            truth={name: array for name, array in truth.items() if array is not None},
            notes=tuple(self.names.remarks),
            labels=self.labels,
            units=columns.units() | ({} if self.origin is None else {"t": self.options.unit()}),
            origin=self.origin,
        )

    def observations(self, fields: Mapping[str, Records], signals: int) -> Observations:
        axes, groups = self.columns.axes, dict[tuple[str, ...], dict[str, Records]]()
        for name, records in fields.items():
            own = self.schema.axes_of(name, axes)
            if own != axes:
                records = records.along(
                    [axes.index(axis) for axis in own], is_repeated=bool(set(self.along) - {"t", *own})
                )
            groups.setdefault(own, {})[name] = records
        parts = [from_records(own, signals, group) for own, group in groups.items()]
        return joined(parts, [np.arange(signals)] * len(parts), axes)

    def coordinates(self) -> dict[str, dict[int, np.ndarray]]:
        """For each coordinate, its columns as numbers."""
        table, along = self.table, dict(self.columns.along)
        if not self.columns.givens:
            along = {axis: found for axis, found in along.items() if self.columns.needs_column(axis)}
        dated = [column for column in along.get("t", ()) if table.holds(column) == "dates"]
        numbers = {axis: {c: table.numbers(c) for c in found if c not in dated} for axis, found in along.items()}
        if dated:
            dates = {column: table.dates(column) for column in dated}
            kinds = "".join(array.dtype.kind for array in dates.values())
            if sorted(kinds) == ["M", "m"]:  # a column of days and a column of clock times
                day, clock = sorted(dates.values(), key=lambda array: array.dtype.kind)
                dates = {dated[0]: day.astype("datetime64[D]") + clock}
            elif numbers["t"] or len(set(kinds)) > 1:
                raise InputError("the columns of t are neither all dates nor all numbers; choose with --map t=NAME")
            elif not any(link.name == "t" for link in self.names.links):
                self.names.require_same("t", along["t"])
            known = np.concatenate([array[~np.isnat(array)] for array in dates.values()])
            if not len(known):
                raise InputError("no row has both a date and a time")
            self.origin = known.min()
            for column, array in dates.items():
                if array.dtype.kind == "m" and table.columns[column].dtype == object:
                    check_clock(array, table.place(column))
                numbers["t"][column], remark = elapsed(array, self.options, self.origin)
            self.names.remarks.append(remark)
        return numbers

    def signal_numbers(self) -> tuple[np.ndarray, int]:
        """Each row's signal, or -1. Signals are in the order of their labels, so that of the rows does not matter."""
        if not self.columns.signal:
            return np.zeros(len(self.table.lines), int), 1
        codes, cells = pd.factorize(self.table.columns[self.columns.signal[0]], use_na_sentinel=False)
        labels = [None if is_gap(cell) else str(cell).strip().removesuffix(".0") for cell in cells]
        ordered = sorted({label for label in labels if label}, key=natural_order)
        if ordered != list(map(str, range(len(ordered)))):
            self.labels = np.array(ordered)
            self.names.remarks.append(f"the signals are {listing(ordered)}")
        number = {label: index for index, label in enumerate(ordered)}
        return np.array([number.get(label or "", -1) for label in labels])[codes], len(ordered)

    def refuse_unlike_replicates(self, column: int, pooled: Observations) -> None:
        """If this column tells the replicates apart, they must differ by little more than noise."""
        codes, labels = pd.factorize(self.table.columns[column], use_na_sentinel=False)
        if not 1 < len(labels) <= 2 * len(pooled.frame) / (len(pooled.frame) - count_replicates(pooled)):
            return
        fields = {name: self.records(name, series, codes) for name, series in self.columns.series.items()}
        apart, label = self.observations(fields, len(labels)), self.table.labels[column]
        if not count_replicates(apart) and any(map(differ_smoothly, apart.values.values())):
            raise InputError(
                f"the rows repeat each time and place for each {label!r}, and differ by far more than noise; "
                f"give --map 'signal={label}' to fit them apart, or remove that column to pool them"
            )

    def records(self, name: str, series: Sequence[Series], signal: np.ndarray) -> Records:
        table, count = self.table, len(self.table.lines)
        siblings = [one.column for one in series]
        varying = self.schema.givens.get(name, ("t", *self.schema.axes_of(name, self.columns.axes)))
        parts = []
        for one in series:
            value = table.numbers(one.column, name in self.schema.complex_fields)
            measured, keep = ~np.isnan(value), signal >= 0
            refuse(measured & ~keep, table.place(one.column), "the row has no signal")
            place = [np.zeros(count)] if self.schema.steady else []
            for axis in (*self.columns.time, *self.columns.axes):
                if axis in one.fixed or axis not in varying:
                    place.append(np.full(count, one.fixed.get(axis, 0.0)))
                    continue
                if axis not in self.along:
                    raise self.names.missing(axis)
                column = companion(list(self.along[axis]), siblings, one.column)
                place.append(self.along[axis][column])
                refuse(measured & np.isnan(place[-1]), table.place(column), f"{axis} is missing for a value of {name}")
                keep &= ~np.isnan(place[-1])
            std = self.deviations(name, one.column, siblings, value)
            parts.append((signal[keep], np.column_stack(place)[keep], value[keep], std[keep]))
        signal, places, value, std = (np.concatenate(part) for part in zip(*parts, strict=True))
        if not len(value):
            raise InputError(f"every value of {name} is missing")
        return Records(signal, places[:, 0], places[:, 1:], value, std if name in self.std else None)

    def deviations(self, name: str, column: int, siblings: Sequence[int], value: np.ndarray) -> np.ndarray:
        source, table, unit = self.std.get(name, 1.0), self.table, self.table.unit(column)
        if isinstance(source, float):
            return np.full(len(value), source)
        if isinstance(source, range):
            table = self.std_block(source)
        elif len(source) == len(siblings):
            column = source[sorted(siblings).index(column)]
        else:
            column = min((c for c in source if c > column), default=source[-1])
        std = table.numbers(column)
        check_deviations(std, value, table.place(column))
        own = table.unit(column)
        if own == "%" != unit:
            return std / 100 * proportional_level(value)
        return std * (conversion(own, unit) or (1.0,))[0] if own and unit else std

    def std_block(self, lines: range) -> Table:
        """Lines that repeat the data's coordinates, with standard deviations in place of the values."""
        if lines not in self.blocks:
            block = self.blocks[lines] = self.whole.select(lines)
            counts = len(block.lines), len(self.table.lines)
            if counts[0] != counts[1]:
                raise InputError(f"--std: the range has {counts[0]} lines, but the data have {counts[1]}; see --rows")
            for axis, columns in self.columns.along.items():
                for column in columns:
                    read = Table.dates if self.table.holds(column) == "dates" else Table.numbers
                    ours, theirs = read(self.table, column), read(block, column)
                    differs = (ours != theirs) & ~np.isnan(ours)
                    refuse(differs, block.place(column), f"--std must repeat the data's {axis} in the same order")
        return self.blocks[lines]

    def given(self, name: str, records: Records) -> xr.DataArray:
        columns = dict(zip(("t", *self.columns.axes), (records.time, *records.position.T), strict=True))
        known = ~np.isnan(records.value)
        found = {axis: np.unique(columns[axis][known], return_inverse=True) for axis in self.schema.givens[name]}
        shape = (self.signals, *(len(values) for values, _ in found.values()))
        need = f"the input {name} needs one value for each {' and '.join(('signal', *found))}"
        # Along one argument, each signal may have samples of its own.
        if not 0 < np.prod(shape[len(found) == 1 :], dtype=float) <= known.sum():
            raise InputError(f"{need}, but some are missing")
        array, index = np.full(shape, np.nan), (records.signal[known], *(inverse for _, inverse in found.values()))
        array[index] = records.value[known]
        is_missing = np.isnan(array).all(axis=1) if len(found) == 1 else np.isnan(array)
        if is_missing.any() or (array[index] != records.value[known]).any():
            hint = "; for a step, give its two values a moment apart" * ("t" in found)
            raise InputError(f"{need}, but some are missing or differ between rows{hint}")
        return xr.DataArray(array, {axis: values for axis, (values, _) in found.items()}, ("signal", *found))

    def constant(self, name: str, column: int) -> xr.DataArray | None:
        """The truth is only for scoring, so a column of that name that is something else does not stop the read."""
        try:
            values = self.table.numbers(column)
        except InputError:
            values = np.full(len(self.signal), np.nan)
        known = ~np.isnan(values) & (self.signal >= 0)
        array = np.full(self.signals, np.nan)
        array[self.signal[known]] = values[known]
        if known.any() and (array[self.signal[known]] == values[known]).all():
            return xr.DataArray(array, dims="signal")
        self.names.remarks.append(f"{self.table.labels[column]} does not fit as the true {name}, and is ignored")
        return None
