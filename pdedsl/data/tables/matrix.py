"""Tables whose headings are bare values: times or positions across, and the other coordinate down."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdedsl.data.arrays.layout import monotonic
from pdedsl.data.dates import elapsed, is_date, parse_dates
from pdedsl.data.observations import Schema
from pdedsl.data.samples import checked
from pdedsl.data.tables.table import Table
from pdedsl.errors import InputError


def across(table: Table, columns: Sequence[int]) -> tuple[np.ndarray, str | None, np.ndarray | None]:
    """The headings as numbers; and a remark and the first date, if they were dates."""

    def place(index: int) -> str:
        return f"the heading of column {columns[index] + 1}"

    heads = np.array([table.heads[column] for column in columns], object)
    if is_date(heads[0]):
        dates = parse_dates(heads, place, table.options)
        return *elapsed(dates, table.options), dates.min()
    return checked(table.parsed(heads, place), place, allow_gaps=False), None, None


def check_matrix(table: Table, corner: int, top: np.ndarray, field: str, down_is_time: bool) -> None:
    """Refuses what looks like a matrix but may be something else."""
    headless = table.labels[corner].startswith("#")
    if headless and (len(top) < 2 or not (table.options.axes or monotonic(top))):
        raise InputError(
            f"the table has no header; name its columns, as in --map 't=#1' --map '{field}=#3', "
            "or if its first row and column are coordinates, give --axes"
        )
    if table.options.rows is not None or down_is_time:
        return
    seen: dict[object, int] = {}
    for row, cell in enumerate(table.columns[corner]):
        if str(cell).strip() and seen.setdefault(cell, row) != row:
            lines = table.lines
            first, rest = f"{lines[0]}-{lines[row - 1]}", f"{lines[row]}-{lines[-1]}"
            raise InputError(
                f"{table.place(corner)(row)}: {cell} is repeated from {table.line_word} {lines[seen[cell]]}; "
                f"give --rows {first} for the first block alone, with --std {rest} if the second holds standard "
                f"deviations, or --rows {lines[0]}-{lines[-1]} if they are replicates"
                + "; if this is no matrix, name its columns, as in --map 't=#1'"
                * headless
            )


def orientation(table: Table, corner: int, top: np.ndarray, dated: bool, pair: Sequence[str], schema: Schema) -> str:
    """Which of the two coordinates in `pair` runs down the corner's column."""
    first, second = pair
    order = table.options.axis_order()
    if order:
        if sorted(order) != sorted(pair):
            raise InputError(f"--axes {','.join(order)}: this matrix takes {first},{second} or {second},{first}")
        return order[0]
    if first == "t" and (dated or table.holds(corner) == "dates"):
        return second if dated else first
    side = table.numbers(corner)
    side = np.unique(side[~np.isnan(side)])

    def declared(name: str, values: np.ndarray) -> bool:
        grid = schema.default_coordinates[name](len(values)) if name in schema.default_coordinates else None
        return grid is not None and np.allclose(np.sort(values), grid, rtol=1e-3, atol=0)

    def fits(down: str, along: str) -> bool:
        if declared(down, side) and declared(along, top):
            return True
        # Times from 0 against the centres of cells from 0: nothing is sampled in time at 1/2, 3/2, 5/2 of a step.
        times, centres = (side, np.sort(top)) if down == "t" else (top, side)
        if first != "t" or len(centres) < 4 or not len(times) or times.min() != 0 or centres[0] <= 0:
            return False
        return np.allclose(centres / centres[0], 2 * np.arange(len(centres)) + 1, rtol=1e-3)

    told = [down for down, along in ((first, second), (second, first)) if fits(down, along)]
    if len(told) != 1:
        raise InputError(
            f"the matrix does not say which way is which; give --axes {first},{second} if {first} runs down the "
            f"first column, or --axes {second},{first} if it runs along the first row"
        )
    return told[0]
