"""The table of coefficients, as CSV or LaTeX."""

from __future__ import annotations

import csv
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pdedsl.data.output.atomic import atomic_path
from pdedsl.data.output.writers import as_text
from pdedsl.results.values import Constant, Function, Result

TABLE_SUFFIXES = (".csv", ".tex")
# Entries of a function along each argument that a page has room for.
_ON_A_PAGE = 5
_LATEX = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "μ": r"\textmu{}",
    "°": r"\textdegree{}",
}


class Row(NamedTuple):
    signal: str
    name: str
    # The arguments of a function.
    at: str
    value: float
    lower: float
    upper: float
    unit: str
    status: str


def write_table(result: Result, path: str | os.PathLike[str]) -> None:
    with atomic_path(path) as draft, open(draft, "w", encoding="utf-8", newline="") as stream:
        if Path(path).suffix.lower() == ".tex":
            stream.write(_latex(list(_rows(result, _ON_A_PAGE)), len(result.signals) > 1))
            return
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(Row._fields)
        for row in _rows(result):
            writer.writerow(
                as_text(cell) if isinstance(cell, str) else "" if math.isnan(cell) else cell for cell in row
            )


def _rows(result: Result, most: int | None = None) -> Iterator[Row]:
    shared = result.shared_values()
    for name, entry in shared.items():
        yield from _entries("shared", name, entry, "", most)
    for number, signal in enumerate(result.signals):
        for name, entry in {**signal.coefficients, **signal.derived}.items():
            if name not in shared:
                yield from _entries(signal.label or str(number), name, entry, signal.status, most)


def _entries(signal: str, name: str, entry: Constant | Function, status: str, most: int | None) -> Iterator[Row]:
    if isinstance(entry, Constant):
        yield Row(signal, name, "", entry.value, *entry.interval, entry.unit, status)
        return
    for index in itertools.product(
        *(range(0, len(at), max(1, (len(at) - 1) // (most - 1)) if most else 1) for at in entry.at)
    ):
        at = "; ".join(
            f"{argument} = {line[k]:.4g}" for argument, line, k in zip(entry.arguments, entry.at, index, strict=True)
        )
        lower, upper = (float(end[index]) for end in entry.interval)
        yield Row(signal, name, at, float(entry.value[index]), lower, upper, entry.unit, status)


def _latex(rows: list[Row], has_signals: bool) -> str:
    """One `tabular`, which needs no package."""
    heads = ["Signal", "Coefficient", "Value", r"95\% interval", "Unit"][not has_signals :]
    lines = [rf"\begin{{tabular}}{{{'l' * len(heads)}}}", r"\hline", " & ".join(heads) + r" \\", r"\hline"]
    for row in rows:
        digits = Constant(row.value, (row.lower, row.upper)).digits
        interval = "" if math.isnan(row.lower) else f"$[{_number(row.lower, digits)},\\ {_number(row.upper, digits)}]$"
        value = "undetermined" if math.isnan(row.value) else f"${_number(row.value, digits)}$"
        name = _escaped(f"{row.name} ({row.at})" if row.at else row.name)
        first, *powers = row.unit.split("^")
        unit = _escaped(first) + "".join(_raised(text) for text in powers)
        lines.append(" & ".join([_escaped(row.signal), name, value, interval, unit][not has_signals :]) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in text)


def _raised(text: str) -> str:
    """From what follows a ^ in a unit."""
    rest = text.lstrip("0123456789.")
    return f"$^{{{text.removesuffix(rest)}}}${_escaped(rest)}"


def _number(value: float, digits: int) -> str:
    if math.isinf(value):
        return r"\infty" if value > 0 else r"-\infty"
    mantissa, _, exponent = f"{value:.{digits}g}".partition("e")
    return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa
