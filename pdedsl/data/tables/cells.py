"""Numbers as people and spreadsheets spell them."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable

from pdedsl.data.dates import is_date

_GAPS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "nat", "<na>", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_SPACED_GROUPS = re.compile(r"[+-]?\d{1,3}([\s'\N{RIGHT SINGLE QUOTATION MARK}]\d{3})+([.,]\d*)?")
_GROUPS = {"point": ",", "comma": "."}


def _spelt_with(mark: str, group: str) -> re.Pattern[str]:
    """Lines with a number that only this decimal mark explains; 1,234 and 1.234 could be either."""
    either = rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}} *$)"
    fraction = rf"(\d*|\d{{1,3}}([{group}\s']\d{{3}}){{1,6}})[{mark}]\d+([eE][+-]?\d+)?"
    return re.compile(rf"^ *[+\-\N{{MINUS SIGN}}]?{either}({fraction}|\d{{1,3}}([{group}]\d{{3}}){{2,}}) *$", re.M)


_EVIDENCE = {"point": _spelt_with(".", ","), "comma": _spelt_with(",", ".")}


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The mark, point or comma, if the cells show that they use one and not the other."""
    text = "\n".join([cell for cell in cells if isinstance(cell, str)])
    marks = [mark for mark, sign in (("point", "."), ("comma", ",")) if sign in text and _EVIDENCE[mark].search(text)]
    return marks[0] if len(marks) == 1 else None


def is_gap(cell: object) -> bool:
    return str(cell).strip().lower() in _GAPS


def is_value(cell: object) -> bool:
    """A number in any spelling, or a date."""
    return not is_gap(cell) and (any(to_number(cell, mark) is not None for mark in _GROUPS) or is_date(cell))


def to_number(cell: object, mark: str) -> float | complex | None:
    """NaN for a gap, and None for what is not a number with this decimal mark."""
    if isinstance(cell, numbers.Number):
        return cell if isinstance(cell, complex) else float(cell)  # type: ignore[arg-type]
    if is_gap(cell):
        return math.nan
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    group = _GROUPS[mark]
    if _SPACED_GROUPS.fullmatch(text):
        text = re.sub(r"[^\d+\-.,]", "", text)
    if group in text:
        if not re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([^\d{group}]\d*)?", text):
            return None
        text = text.replace(group, "")
    text = text.replace(",", ".")
    if "_" in text:  # Python's own digit grouping
        return None
    try:
        return float(text)
    except ValueError:
        pass
    try:
        if re.search(r"\d[ij]\)?$", text):
            return complex(re.sub(r"i(\)?)$", r"j\1", text.replace(" ", "")))
        return float(re.sub(r"(?<=\d)[dD](?=[+-]\d)", "e", text))  # Fortran's exponent
    except ValueError:
        return None
