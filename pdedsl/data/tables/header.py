"""Telling a sheet's header and data from its titles, units and footers."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import median

import numpy as np

from pdedsl.data.names import TIME_WORD, without_unit
from pdedsl.data.observations import Schema
from pdedsl.data.options import ReadOptions
from pdedsl.data.tables.cells import is_gap, is_value
from pdedsl.data.tables.table import Table
from pdedsl.data.tables.table_files import Sheet
from pdedsl.errors import InputError

_SAMPLE = 40
_MOST_TITLES = 200


def find_table(sheet: Sheet, schema: Schema, options: ReadOptions) -> Table:
    lines = options.lines()
    first, filled = _first_data(sheet, 0)
    start, filled = _first_data(sheet, bisect_left(sheet.lines, lines.start)) if lines else (first, filled)
    wanted = {"t", *schema.fields, *schema.axes, *schema.givens, *(link.source for link in options.links())}
    near = {*range(min(start, _MOST_TITLES)), *range(max(start - _MOST_TITLES, 0), start + 1)}
    scores = {index: _header_score(sheet.rows[index], filled, wanted, sheet.delimiter == "") for index in near}
    head = max(near, key=lambda index: (scores[index], index))
    if scores[head]:
        # What lies between the header and the first number is units.
        below = next((i for i in range(head + 1, start) if any(map(is_value, sheet.rows[i]))), max(start, head + 1))
        units = sheet.rows[head + 1] if below > head + 1 and len(sheet.rows[head + 1]) == len(sheet.rows[head]) else ()
        return replace(_table(sheet, sheet.rows[head], below, options), units=units)

    width = len(sheet.rows[min(first + 1, start) if start > first else first])
    if len(filled) == 2 or any(link.name in (*schema.fields, *schema.givens) for link in options.links()):
        return _table(sheet, [""] * max(width, max(filled) + 1), first, options)
    # A bare matrix: its first row is a coordinate, and its corner means nothing.
    top = sheet.rows[first]
    lacks_corner = sheet.delimiter == "" and len(top) == max(filled)
    corner = min(filled)
    return _table(sheet, [""] * (corner + 1) + top[0 if lacks_corner else corner + 1 :], first + 1, options)


def _first_data(sheet: Sheet, begin: int) -> tuple[int, set[int]]:
    """The first row of data from `begin` on, and the columns that hold values."""
    indices = (i for i in range(begin, len(sheet.rows)) if sheet.lines[i] not in sheet.comments)
    valued = ((i, {k for k, cell in enumerate(sheet.rows[i]) if is_value(cell)}) for i in indices)
    sample = list(islice(((i, columns) for i, columns in valued if len(columns) > 1), _SAMPLE))
    if not sample:
        where = f" from line {sheet.lines[begin]} on" if 0 < begin < len(sheet.lines) else " there" * bool(begin)
        raise InputError(f"there are no data{where}: no line has two or more numbers")
    usual = median(len(columns) for _, columns in sample)
    counts = Counter(k for _, columns in sample for k in columns)
    filled = {k for k in counts if 4 * counts[k] > len(sample)} or set(counts)

    def is_data(index: int, columns: set[int]) -> bool:
        # A title such as `Gain, 2, Offset, 0` has numbers too, but more words where the data have none.
        row = sheet.rows[index]
        words = sum(k < len(row) and k not in columns and not is_gap(row[k]) for k in filled)
        return 2 * len(columns) >= usual and (words < 2 or 2 * words < len(columns))

    return next((index for index, columns in sample if is_data(index, columns)), sample[0][0]), filled


def _header_score(row: Sequence[object], filled: set[int], wanted: set[str], by_blanks: bool) -> tuple[int, ...]:
    """Greater for the likelier header; empty for a row that cannot be one."""
    over = [row[k] for k in filled if k < len(row) and str(row[k]).strip()]
    words = [str(cell).strip() for cell in over if not is_value(cell) and not is_gap(cell)]
    if not words or len(over) < max(2, len(filled) / 2):
        return ()
    names = {name.casefold() for name in wanted}
    known = sum(w.casefold() in names or without_unit(w).casefold() in names or bool(TIME_WORD.match(w)) for w in words)
    same_width = not by_blanks or len(row) <= max(filled) + 1
    return (same_width, len(over), known, len(words)) if known or same_width else ()


def _table(sheet: Sheet, heads: list[object], below: int, options: ReadOptions) -> Table:
    body = [
        (line, row)
        for line, row in zip(sheet.lines[below:], sheet.rows[below:], strict=True)
        if row.count("") < len(row) and row != heads and line not in sheet.comments
    ]
    while body and not any(map(is_value, body[-1][1])):  # a footer
        body.pop()
    width = len(heads) if sheet.delimiter is not None else max([len(heads), *(len(row) for _, row in body)])
    faults = {}
    cells = np.full((len(body), width), "", object)
    for index, (line, row) in enumerate(body):
        if len(row) != width:
            if fault := _fault(sheet, row, heads, line):
                faults[line] = fault
            body[index] = (line, (row + [""] * width)[:width])
    if body:
        cells[:] = [row for _, row in body]
    lines = np.array([line for line, _ in body], int)
    heads = heads + [""] * (width - len(heads))
    return Table(heads, list(cells.T), lines, options, faults, "row" if sheet.delimiter is None else "line")


def _fault(sheet: Sheet, row: list[object], heads: list[object], line: int) -> str | None:
    counts = f"there are {len(row)} cells where the first line of the table has {len(heads)}"
    if sheet.delimiter is None:
        return None
    if len(row) > len(heads):
        hint = "; a decimal comma needs quotes or another delimiter" if sheet.delimiter == "," else ""
        return counts + hint if any(str(cell).strip() for cell in row[len(heads) :]) else None
    if sheet.ends_mid_line and line == sheet.lines[-1] and any(heads[len(row) :]):
        return f"{counts}, so the file seems cut short; --rows can leave the line out"
    # Between delimiters, missing cells are gaps at the end; between blanks they could be anywhere.
    return None if sheet.delimiter else f"{counts}; write a gap as NaN"
