"""Columns of cells that remember where in the file they came from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pandas as pd

from pdedsl.data.dates import is_date, parse_dates
from pdedsl.data.names import unit_in
from pdedsl.data.options import ReadOptions
from pdedsl.data.samples import Place, checked
from pdedsl.data.tables.cells import decimal_mark, is_gap, is_value, to_number
from pdedsl.errors import InputError

_MINUTES_FIRST = re.compile(r"(?<![:\w])(mm?|min):(ss?|sec)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """`heads` are the header's cells, blank where there is none. `faults` are malformed lines, an error once used."""

    heads: Sequence[object]
    columns: Sequence[np.ndarray]
    lines: np.ndarray
    options: ReadOptions
    faults: Mapping[int, str] = field(default_factory=dict)
    line_word: str = "line"
    # The cells of a row of units under the header.
    units: Sequence[object] = ()

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, options: ReadOptions) -> Table:
        if any(frame.index.names) or frame.index.dtype.kind in "fMm":
            frame = frame.reset_index(names=[name or "#1" for name in frame.index.names], allow_duplicates=True)
        columns = [column.to_numpy() for _, column in frame.items()]
        return cls(list(frame.columns), columns, np.arange(1, len(frame) + 1), options, line_word="row")

    @cached_property
    def labels(self) -> list[str]:
        return [" ".join(str(head).split()).removeprefix("'") or f"#{i}" for i, head in enumerate(self.heads, 1)]

    def unit(self, column: int) -> str:
        below = str(self.units[column]).strip() if column < len(self.units) else ""
        return unit_in(self.labels[column]) or unit_in(below) * (below[:1] in "([") or below

    def with_constants(self, values: Mapping[str, float]) -> Table:
        columns = [np.full(len(self.lines), float(value)) for value in values.values()]
        return replace(self, heads=[*self.heads, *values], columns=[*self.columns, *columns])

    def select(self, lines: range | None, less: Sequence[range] = ()) -> Table:
        lines = lines or range(1, 10**12)
        for line, fault in self.faults.items():
            if line in lines and not any(line in block for block in less):
                raise InputError(f"{self.line_word} {line}: {fault}")
        keep = (self.lines >= lines.start) & (self.lines < lines.stop)
        for block in less:
            keep &= (self.lines < block.start) | (self.lines >= block.stop)
        if not keep.any():
            where = f"; they are on {self.line_word}s {self.lines[0]}-{self.lines[-1]}" if len(self.lines) else ""
            raise InputError(f"there are no data in the range asked for{where}" if where else "there are no data")
        return replace(self, columns=[column[keep] for column in self.columns], lines=self.lines[keep])

    def place(self, column: int) -> Place:
        label = self.labels[column]
        name = "" if label.startswith("#") else f" ({label})"
        return lambda row: f"{self.line_word} {self.lines[row]}, column {column + 1}{name}"

    def holds(self, column: int) -> str:
        """`dates`, `numbers`, `text` or `nothing`, going by the first cells that are not gaps."""
        cells = list(islice((cell for cell in self.columns[column] if not is_gap(cell)), 9))
        if not cells:
            return "nothing"
        if 2 * sum(map(is_date, cells)) > len(cells):
            return "dates"
        return "numbers" if 2 * sum(map(is_value, cells)) > len(cells) else "text"

    def numbers(self, column: int, allow_complex: bool = False) -> np.ndarray:
        values = checked(self.parsed(self.columns[column], self.place(column)), self.place(column), allow_complex)
        return values if self.options.gap is None else np.where(values == self.options.gap, np.nan, values)

    def dates(self, column: int) -> np.ndarray:
        cells = self.columns[column]
        if cells.dtype.kind in "Mm":
            return cells
        rows = np.flatnonzero([not is_gap(cell) for cell in cells])
        found = parse_dates(cells[rows], lambda index: self.place(column)(rows[index]), self.options)
        is_stopwatch = _MINUTES_FIRST.search(f"{self.labels[column]} {self.unit(column)}")
        if is_stopwatch and found.dtype.kind == "m" and all(str(cell).count(":") == 1 for cell in cells[rows]):
            found = found // 60
        dates = np.full(len(cells), "NaT", found.dtype)
        dates[rows] = found
        return dates

    def parsed(self, cells: np.ndarray, place: Place) -> np.ndarray:
        if cells.dtype.kind in "biufc":
            return cells
        cells = cells.astype(str).astype(object) if cells.dtype.kind != "O" else cells
        text = "".join([cell for cell in cells if isinstance(cell, str)])
        mark = self.options.decimal or (self._has_commas and (decimal_mark(cells) or self._mark)) or None
        if mark != "comma" and "_" not in text:
            with suppress(ValueError, TypeError):
                return cells.astype(float)
        values = [to_number(cell, mark or "point") for cell in cells]
        for row, cell in enumerate(cells):
            if mark is None and "," in str(cell) and is_value(cell) and not is_date(cell):
                cause = "has a comma that could be a decimal mark or not; give --decimal comma or --decimal point"
                raise InputError(f"{place(row)}: {cell!r} {cause}")
            if values[row] is None:
                hint = f"the decimal mark is a {mark}" if mark and is_value(cell) else "--rows can leave lines out"
                raise InputError(f"{place(row)}: {str(cell)[:40]!r} is not a number; {hint}")
        return np.array(values)

    @cached_property
    def _has_commas(self) -> bool:
        return any("," in "".join([cell for cell in cells if isinstance(cell, str)]) for cells in self._text_columns())

    @cached_property
    def _mark(self) -> str | None:
        return decimal_mark(chain.from_iterable(self._text_columns()))

    def _text_columns(self) -> list[Sequence[object] | np.ndarray]:
        return [self.heads, *(column for column in self.columns if column.dtype == object)]
