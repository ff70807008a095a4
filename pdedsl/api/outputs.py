"""What `fit` and `predict` write."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.data.output.write import SUFFIXES, check_output, write
from pdedsl.data.patterns import paths_in
from pdedsl.errors import InputError
from pdedsl.estimate.declared_grid import NOTES
from pdedsl.language.family import Family
from pdedsl.progress import bar, log
from pdedsl.report.tables import TABLE_SUFFIXES
from pdedsl.results.values import Result

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

OptionalPath = str | os.PathLike[str] | None
SIGNALS_IN_A_REPORT = 6
_PICTURES = (".svg", ".png")


def check_outputs(
    output: OptionalPath,
    report: OptionalPath,
    inputs: Iterable[object],
    save: OptionalPath = None,
    table: OptionalPath = None,
) -> None:
    files = [path for entry in inputs for path in paths_in(entry)]
    kinds = (
        (output, SUFFIXES),
        (report, (".html", ".htm", ".pdf", *_PICTURES)),
        (save, (".json",)),
        (table, TABLE_SUFFIXES),
    )
    for path, suffixes in kinds:
        if path is not None:
            check_output(path, files, suffixes)
    if output is not None and table is not None and os.path.realpath(output) == os.path.realpath(table):
        raise InputError(f"{table}: --table and --output name the same file; choose another name")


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
            write(_for_file(result, output), output)
    conclude(result, output)


def _for_file(result: Result, output: str | os.PathLike[str]) -> xr.Dataset:
    """A table has the rows that the data have, and so no profile where they have no places."""
    if result.fits is None or Path(output).suffix.lower() not in (".csv", ".tsv"):
        return result.forecast
    family, data = result.fits.experiment.family, result.fits.experiment.data
    placed = family.axes_of(data.values)
    return result.forecast.drop_dims([axis for axis in family.axis_names if axis not in placed], errors="ignore")


def conclude(result: Result, output: OptionalPath) -> None:
    """Says what only the finished fit could tell."""
    for note in (note for note in result.notes if note in NOTES.values()):
        log.info("%s", note)
    if output is not None and not result.usable:
        log.warning("no signal has a usable fit, so %s was not written", output)


def write_report(path: str | os.PathLike[str], result: Result, family: Family, data: Observations) -> None:
    from pdedsl.report.curves import fit_figure
    from pdedsl.report.figures import result_figure

    shown = range(min(data.signals, SIGNALS_IN_A_REPORT))
    if result.fits is None:
        forecast = result.make_forecast(False)
        figures = [result_figure(result, forecast, data, k) for k in shown]
    else:
        figures = [fit_figure(result, some) for some in ([shown] if _is_picture(path) else [[k] for k in shown])]
    titled = {f"Signal {k}: data, fit and residuals": figure for k, figure in enumerate(figures)}
    write_result_page(path, result, family, titled)


def _is_picture(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _PICTURES


def write_result_page(
    path: str | os.PathLike[str], result: Result, family: Family, figures: Mapping[str, Figure]
) -> None:
    """A picture holds the first figure alone."""
    from pdedsl.report.documents import write_pdf
    from pdedsl.report.figures import save_figure
    from pdedsl.report.page import write_page

    if _is_picture(path):
        return save_figure(next(iter(figures.values())), path, dpi=300)
    texts = [("Family", family.source.text), ("Results", result.rows(100))]
    texts.append(("What was read and assumed", "\n".join(result.notes)))
    write = write_pdf if Path(path).suffix.lower() == ".pdf" else write_page
    write(path, f"pdedsl: {os.path.basename(family.source.name)}", [*texts, *figures.items()])
