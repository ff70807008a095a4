"""Delimited text and spreadsheets to rows of cells."""

from __future__ import annotations

import csv
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdedsl.data.names import listing
from pdedsl.data.tables.cells import is_value
from pdedsl.errors import InputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
# A spreadsheet's #N/A or #DIV/0! is a cell, not a comment.
_COMMENT = re.compile(r" *(#(?!N/A|[A-Z/0]+[!?])|%|//)[#% ]*")
# Where blanks separate cells, a heading keeps its unit and COMSOL's `@ t=0.2`.
_BLANK_SEPARATED = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^()\[\]]*[)\]])?(?: @ \S+)?)')


@dataclass(frozen=True)
class Sheet:
    """Rows of cells and their line numbers. A comment has lost its marker, since it may be the header."""

    rows: Sequence[list[Any]]
    lines: Sequence[int]
    comments: frozenset[int] = frozenset()
    # "" for blanks, and None for a spreadsheet
    delimiter: str | None = None
    ends_mid_line: bool = False


def load_text(path: Path) -> Sheet:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: the text is not UTF-8; save the file as UTF-8") from error
    lines = text.split("\n")
    markers = {number: match.end() for number, line in enumerate(lines, 1) if (match := _COMMENT.match(line))}
    delimiter = _delimiter([line for number, line in enumerate(lines, 1) if number not in markers and line.strip()])
    for number, end in markers.items():
        lines[number - 1] = lines[number - 1][end:]

    if delimiter:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows, numbers = [], [0]
        try:
            for row in reader:
                rows.append(row)
                numbers.append(reader.line_num)
        except csv.Error as error:
            raise InputError(f"line {numbers[-1] + 1}: a quotation mark is out of place ({error})") from error
        del numbers[0]
    else:
        # A comment may list the headings with commas, as in `# time (d), head (m)`.
        lines = [line.replace(", ", " ") if number in markers else line for number, line in enumerate(lines, 1)]
        rows, numbers = [_split_at_blanks(line) for line in lines], list(range(1, len(lines) + 1))
    return Sheet(rows, numbers, frozenset(markers), delimiter, bool(lines[-1]))


def _split_at_blanks(line: str) -> list[str]:
    if any(sign in line for sign in '"([@'):
        return [quoted or plain for quoted, plain in _BLANK_SEPARATED.findall(line)]
    return line.split()


def _delimiter(lines: Sequence[str]) -> str:
    # Titles and footers may hold anything, so lines with a number in them vote. Commas come last: they may be decimal.
    sample = [re.sub(r'"[^"]*"', "0", line) for line in lines[:: len(lines) // 200 + 1]]
    sample = [line for line in sample if re.search(r"\d", line)] or sample
    sample = [line for line in sample if not re.search(r"[^\W\d]{4}", line)] or sample
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in sample) > len(sample):
            blanks_too = all(re.search(r"\d +[+-]?\d+,\d", line) and ":" not in line for line in sample)
            return "" if delimiter == "," and blanks_too else delimiter
    return ""


def load_workbook(path: Path, wanted: str | int | None) -> Sheet:
    import openpyxl

    # Its warnings are about styles and charts, which do not matter here.
    with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs record them wrongly.
        cells = _chosen(book.worksheets, wanted).iter_rows(values_only=True)
        rows = [["" if cell is None else cell for cell in row] for row in cells]
    return Sheet(rows, range(1, len(rows) + 1))


def _chosen(sheets: Sequence[Any], wanted: str | int | None) -> Any:
    titles = listing((sheet.title for sheet in sheets), 30)
    if wanted is None:
        used = [s for s in sheets if any(sum(map(is_value, row)) > 1 for row in s.iter_rows(values_only=True))]
        if len(used) > 1:
            raise InputError(f"the workbook has data on several sheets ({titles}); choose one with --sheet")
        return (used or sheets)[0]
    named = [sheet for sheet in sheets if isinstance(wanted, str) and sheet.title.casefold() == wanted.casefold()]
    numbered = [sheet for number, sheet in enumerate(sheets, 1) if str(number) == str(wanted)]
    if not named + numbered:
        raise InputError(f"--sheet {wanted}: there is no such sheet; give its name or its number from 1: {titles}")
    return (named + numbered)[0]
