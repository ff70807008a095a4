"""What `fit` and `predict` write."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.data.output.write import check_output, write
from pdedsl.estimate.declared_grid import NOTES
from pdedsl.language.family import Family
from pdedsl.progress import bar, log
from pdedsl.results.values import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OptionalPath = str | os.PathLike[str] | None
SIGNALS_IN_A_REPORT = 6


def check_outputs(output: OptionalPath, report: OptionalPath, inputs: Iterable[object]) -> None:
    if output is not None:
        check_output(output, inputs)
    if report is not None:
        check_output(report, inputs, (".html", ".htm"))


def default_until(family: Family, times: np.ndarray, known: Collection[str] = ()) -> float | None:
    """The end of the family's own time range, where that lies past the data and nothing has to be extrapolated."""
    timed = {name for name, arguments in family.arguments.items() if "t" in arguments}
    if not family.time.bounds or timed - set(known) or family.has_measured_boundary:
        return None
    low, high = family.time.bounds
    # A range that is far longer than the data, or elsewhere, was not meant for them.
    if not (low <= times[0] and times[-1] <= high and high - low <= 100 * (times[-1] - times[0])):
        return None
    return low if family.time.backward else high


def write_forecast(result: Result, output: OptionalPath) -> None:
    if output is not None and result.usable:
        with bar("forecasting", None):
            write(result.forecast, output)
    conclude(result, output)


def conclude(result: Result, output: OptionalPath) -> None:
    """Says what only the finished fit could tell."""
    for note in (note for note in result.notes if note in NOTES.values()):
        log.info("%s", note)
    if output is not None and not result.usable:
        log.warning("no signal has a usable fit, so %s was not written", output)


def write_report(path: str | os.PathLike[str], result: Result, family: Family, data: Observations) -> None:
    from pdedsl.report.figures import result_figure
    from pdedsl.report.steady import fit_figure

    draw = fit_figure if family.steady else result_figure
    forecast, shown = result.make_forecast(False), range(min(data.signals, SIGNALS_IN_A_REPORT))
    figures = {f"Signal {k}: data, fit and residuals": draw(result, forecast, data, k) for k in shown}
    write_result_page(path, result, family, figures)


def write_result_page(
    path: str | os.PathLike[str], result: Result, family: Family, figures: Mapping[str, Figure]
) -> None:
    from pdedsl.report.page import write_page

    texts = [("Family", family.source.text), ("Results", result.rows(100))]
    texts.append(("What was read and assumed", "\n".join(result.notes)))
    write_page(path, f"pdedsl: {os.path.basename(family.source.name)}", [*texts, *figures.items()])
