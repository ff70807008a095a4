"""What each column of a table is. Long, wide and side-by-side tables all come down to series."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pdedsl.data.names import TIME_WORD, Names, extra_axes, is_axis_name, known_units, listing, without_unit
from pdedsl.data.observations import Schema
from pdedsl.data.options import Link
from pdedsl.data.tables import matrix
from pdedsl.data.tables.cells import is_value
from pdedsl.data.tables.sensors import Heading, check_headings, parse_heading
from pdedsl.data.tables.table import Table
from pdedsl.errors import InputError
from pdedsl.language.units.spelling import unit_of_time


@dataclass(frozen=True)
class Series:
    """A column of one field's values. The coordinates that are not `fixed` for it have columns of their own."""

    column: int
    fixed: Mapping[str, float] = field(default_factory=dict)


class Columns:
    """`series` lists each field's columns, and `along` each coordinate's."""

    def __init__(self, table: Table, schema: Schema, names: Names) -> None:
        self.table, self.schema, self.names = table, schema, names
        # The first date, where the headings are dates.
        self.origin: np.ndarray | None = None
        self.time = () if schema.steady else ("t",)
        self.possible = (*self.time, *schema.axes, *extra_axes(schema))
        named = {name: self._named(name) for name in schema.fields}
        self.givens = {name: found for name in schema.givens if (found := names.find(name))}
        self.along = {name: found for name in self.possible if (found := names.find(name))}
        self.signal = names.find("signal")
        self.truth = {name: names.find(name, exact=True) for name, on in schema.unknowns.items() if not on}
        self._settle_time()
        self.headings = {
            column: heading
            for column, label in enumerate(table.labels)
            if not is_value(table.heads[column]) and (heading := parse_heading(label, self.possible))
        }
        placed = {name: self._placed(name, series) for name, series in named.items()}
        self.series = {name: series for name, series in placed.items() if series}
        if not self.series and not (schema.steady and self.givens):
            self.series = self._unnamed()
        fixed = {axis for series in self.series.values() for one in series for axis in one.fixed}
        axes = (*schema.axes, *(axis for axis in extra_axes(schema) if axis in self.along or axis in fixed))
        used = {axis for name in self.series for axis in schema.axes_of(name, axes)} if self.series else set(axes)
        self.axes = tuple(axis for axis in axes if axis in used or any(axis in schema.givens[n] for n in self.givens))
        self._find_the_rest()

    def _named(self, name: str) -> list[Series]:
        links = [link for link in self.names.links if link.name == name]
        if any(link.position for link in links):
            series = [Series(column, self._position(link)) for link in links for column in self.names.linked(link)]
            self.names.take(name, [one.column for one in series])
            return series
        if links and not any(self.names.matching(link.source) for link in links):
            return []  # Perhaps the start of several headings, as T is of T80cm.
        return [Series(column) for column in self.names.find(name)]

    def _position(self, link: Link) -> dict[str, float]:
        space = self.schema.axes_of(link.name, self.possible[len(self.time) :])
        if link.position and not space:
            raise InputError(f"--map {link.name}@...={link.source}: {link.name} has no place, so leave out the @")
        if link.position and not min(len(self.schema.axes), len(space)) <= len(link.position) <= len(space):
            raise InputError(f"--map {link.name}@...={link.source}: give one number for each of {listing(space)}")
        if link.position and len(found := self.names.linked(link)) > 1:
            numbers = listing(f"#{column + 1}" for column in found)
            raise InputError(f"--map {link.name}@...={link.source}: that is several columns; give one of {numbers}")
        return dict(zip(space, link.position, strict=False))

    def _settle_time(self) -> None:
        """Several headings may speak of time, as `date` and `time` do."""
        columns = self.along.get("t", [])
        if any(link.name == "t" for link in self.names.links):
            return
        if len({self.table.labels[column] for column in columns}) > 1:
            columns = self.along["t"] = [c for c in columns if self.table.holds(c) in ("dates", "numbers")] or columns
            if [self.table.holds(column) for column in columns] != ["dates", "dates"]:
                self.names.require_same("t", columns)
        for column in columns:
            label = self.table.labels[column]
            if label.lower().startswith("date") and self.table.holds(column) == "numbers":
                raise InputError(
                    f"column {column + 1} ({label}) holds plain numbers, such as a spreadsheet's days, not dates; "
                    f"format them as dates, or give --map 't={label}' to take them as the times"
                )

    def _absent(self) -> list[str]:
        return [name for name in (*self.time, *self.schema.axes) if name not in self.along]

    def _placed(self, name: str, series: list[Series]) -> list[Series]:
        """Adds the coordinates that headings hold, and the columns whose headings start with the field's name."""
        if not self.schema.partial.get(name, True):
            for link in (link for link in self.names.links if link.name == name):
                self.names.linked(link)
            return series
        if series:
            bare = [one.column for one in series if not one.fixed]
            if not bare or self.table.labels[bare[0]] == name or not all(c in self.headings for c in bare):
                return series
            return [one for one in series if one.fixed] + (self._from_headings(name, bare) or list(map(Series, bare)))
        links = [link for link in self.names.links if link.name == name]
        wanted = [link.source for link in links] or [name]
        free = {column: h.quantity for column, h in self.headings.items() if column not in self.names.taken}
        others = {other.casefold() for other in self.schema.fields if other != name}
        alike = {word.casefold() for word in wanted if links or name not in self.schema.definitions} - others
        columns = [column for column in free if free[column] in wanted] or [
            column for column in free if free[column].casefold() in alike and free[column] not in self.schema.reserved
        ]
        series = self._from_headings(name, columns)
        if links and not series:
            self.names.linked(links[0])
        self.names.take(name, [one.column for one in series])
        return series

    def _from_headings(self, name: str, columns: Sequence[int]) -> list[Series]:
        def fixed(heading: Heading) -> dict[str, float]:
            absent = self._absent()
            candidates = [axis for axis in absent if axis != "t"] or ([] if any(heading.units) else absent)
            return {axis or (candidates[0] if len(candidates) == 1 else ""): v for axis, v in heading.at.items()}

        series = [Series(column, fixed(self.headings[column])) for column in columns]
        if not series or any("" in one.fixed for one in series):
            return []
        check_headings(name, [self.table.labels[c] for c in columns], [self.headings[c] for c in columns])
        return series

    def _unnamed(self) -> dict[str, list[Series]]:
        """No column has a field's name: a matrix, one set of sensors, or one column that is left over."""
        spare = [column for column in self.names.spare() if self.table.holds(column) != "text"]
        spare = [column for column in spare if not TIME_WORD.match(self.table.labels[column])]
        spare = [c for c in spare if c not in self.headings or self.headings[c].quantity not in self.schema.reserved]
        # Beside the time, a column of values needs another for its places, or headings that hold them.
        is_placed = (
            set(self.along) - {"t"} or set(spare) & set(self.headings) or len(spare) > 1 + ("t" in self._absent())
        )
        candidates = self.schema.candidates(bool(is_placed))
        if len(candidates) != 1:
            raise self.names.missing(*candidates)
        (name,) = candidates
        absent = [axis for axis in self._absent() if axis in ("t", *self.schema.axes_of(name, self.schema.axes))]
        if len(spare) == 2 and all(self.table.labels[column].startswith("#") for column in spare):
            if len(absent) != 1:
                hint = "".join(f"; give --set {axis}=NUMBER if all were read at one {axis}" for axis in absent[-1:])
                raise InputError(
                    f"the table has no header, and two columns cannot hold {listing([*absent, name])}{hint}"
                )
            self.along[absent[0]] = spare[:1]
            self.names.take(absent[0], spare[:1])
            spare = spare[1:]
        if bare := [column for column in spare if is_value(self.table.heads[column])]:
            return {name: self._matrix(name, bare, [c for c in spare if c < bare[0]])}
        headed = [column for column in spare if column in self.headings]
        if len({self.headings[column].quantity for column in headed}) == 1:
            series = self._from_headings(name, headed)
        else:
            series = []
        if not series:
            series = [Series(column) for column in spare if self.table.holds(column) == "numbers"]
            if len({self.table.labels[one.column] for one in series}) != 1:
                hint = f", or each sensor with --map {name}@POSITION=NAME" if set(absent) - {"t"} else ""
                raise InputError(f"{self.names.missing(name)}{hint}")
        self.names.take(name, [one.column for one in series], only=True)
        return {name: series}

    def _matrix(self, name: str, columns: list[int], before: list[int]) -> list[Series]:
        top, remark, self.origin = matrix.across(self.table, columns)
        absent = self._absent()
        before = [column for column in before if self.table.holds(column) != "nothing"]
        inside = range(before[0] + 1 if len(absent) == 2 and before else columns[0], columns[-1])
        for column in sorted({*inside} - {*columns} - self.names.taken):
            if self.table.holds(column) == "numbers":
                raise InputError(f"column {column + 1}: the heading {self.table.heads[column]!r} is not a number")
        if len(absent) == 2 and len(before) == 1:
            label = self.table.labels[before[0]].partition("\\")[0].strip().casefold()  # as in x\t
            down = next((axis for axis in absent if axis.casefold() == label), None)
            matrix.check_matrix(self.table, before[0], top, name, down == "t")
            down = down or matrix.orientation(self.table, before[0], top, bool(remark), absent, self.schema)
            self.along[down] = before
        elif len(absent) == 1 and len(self.along) == 1:
            down = next(iter(self.along))
            matrix.check_matrix(self.table, self.along[down][0], top, name, down == "t" or bool(self.signal))
        elif len(absent) != 1:
            raise self.names.missing(*(absent or [name]))
        (axis,) = self._absent()
        self.names.taken.update([*columns, *before])
        self.names.remarks += [f"{listing(self.along)} down and {axis} across", *filter(None, [remark])]
        return [Series(column, {axis: float(value)}) for column, value in zip(columns, top, strict=True)]

    def _find_the_rest(self) -> None:
        """A coordinate that has no column by name takes the one that is left over, if there is just one."""
        wanted = [axis for axis in (*self.time, *self.axes) if self.needs_column(axis)]
        for axis in (axis for axis in wanted if axis not in self.along):
            kinds = {column: self.table.holds(column) for column in self.names.spare()}
            dates = [column for column in kinds if kinds[column] == "dates"] if axis == "t" else []
            others = [other for other in wanted if other != axis and other not in self.along]
            found = dates or [column for column in kinds if kinds[column] == "numbers" and not others]
            if len({self.table.labels[column] for column in found}) != 1 or self._counts_rows(found[0]):
                sensor = f", or give a position with --map '{next(iter(self.series), 'u')}@POSITION=NAME'"
                constant = f", or its one value with --set {axis}=NUMBER"
                raise InputError(f"{self.names.missing(axis)}{constant}{sensor * (axis != 't')}")
            self.names.take(axis, found, only=True)
            self.along[axis] = found

    def needs_column(self, axis: str) -> bool:
        own = [series for name, series in self.series.items() if axis in ("t", *self.schema.axes_of(name, self.axes))]
        return not own or any(axis not in one.fixed for series in own for one in series)

    def units(self) -> dict[str, str]:
        texts = {
            name: list(map(self.table.unit, found)) for name, found in (self.along | self.givens | self.truth).items()
        }
        texts["t"] = [unit_of_time(self.table.labels[k], self.table.unit(k)) for k in self.along.get("t", ())]
        for name, one in ((name, one) for name, series in self.series.items() for one in series):
            heading = self.headings.get(one.column)
            texts.setdefault(name, []).append((heading and heading.unit) or self.table.unit(one.column))
            # A position that --map gives may be in any unit.
            if heading and list(one.fixed.values()) == list(heading.at.values()):
                for axis, unit in zip(one.fixed, heading.units, strict=False):
                    texts.setdefault(axis, []).append(unit)
        return known_units(texts)

    def explain_replicates(self) -> None:
        """Replicates may really be another experiment, or a coordinate that the family lacks."""
        for column in self.names.spare():
            label = without_unit(self.table.labels[column])
            if is_axis_name(label) and len(set(self.table.columns[column])) > 1:
                hint = f"if it tells signals apart, give --map signal={label}"
                raise InputError(f"the data vary along {label!r}, which is not an axis of the family; {hint}")
        if not self.signal and len(self.names.taken) < len(self.table.labels):
            self.names.remarks.append("if a column tells experiments apart, give --map signal=NAME")

    def _counts_rows(self, column: int) -> bool:
        cells = [str(cell) for cell in self.table.columns[column][:3]]
        return self.table.labels[column].startswith("#") and cells in (["0", "1", "2"], ["1", "2", "3"])


def companion(candidates: Sequence[int], series: Sequence[int], column: int) -> int:
    """Of a column that each block repeats, the one that goes with `column`."""
    if len(candidates) == len(series) and candidates[0] > min(series):  # Each block ends with it.
        return candidates[sorted(series).index(column)]
    return max((candidate for candidate in candidates if candidate < column), default=candidates[0])
