"""`plot`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pdedsl.api.inputs import read_options, refuse_std, require
from pdedsl.api.outputs import OptionalPath
from pdedsl.data.names import listing
from pdedsl.data.observations import Observations
from pdedsl.data.output.write import check_output
from pdedsl.data.read import Source, read
from pdedsl.data.survey import survey
from pdedsl.errors import InputError
from pdedsl.estimate.model.alignment import schema_of
from pdedsl.language.load import FamilyLike, load_family
from pdedsl.report.figures import PICTURE_SUFFIXES, save_figure
from pdedsl.report.plots import data_figure, save_animation
from pdedsl.results.values import Result


def plot(
    data: Source | Result,
    output: OptionalPath = None,
    *,
    family: FamilyLike | None = None,
    signal: int | str = 0,
    **reading: Any,
) -> Figure:
    """Draws one signal of data or of a forecast, by number or label. An `output` that ends in .gif is an animation."""
    if output is not None:
        check_output(output, [data], (*PICTURE_SUFFIXES, ".gif"))
    source = data.dataset() if isinstance(data, Result) else data
    options = read_options(source, reading)
    schema = (
        survey(source, options) if family is None else replace(schema_of(load_family(family)), givens={}, unknowns={})
    )
    refuse_std("a plot", schema.fields, options)
    try:
        observations = read(source, schema, options)
    except InputError as problem:
        raise InputError(f"{problem}{'; or let --family name the fields and axes' * (family is None)}") from None
    signal = _number_of(signal, observations)
    figure = data_figure(observations, signal)
    if output is not None and Path(output).suffix.lower() == ".gif":
        save_animation(observations, signal, output)
    elif output is not None:
        save_figure(figure, output)
    return figure


def _number_of(signal: int | str, data: Observations) -> int:
    labels = [] if data.labels is None else data.labels.tolist()
    if str(signal).isdecimal() and int(signal) < data.signals:
        return int(signal)
    named = f", labelled {listing(labels)}" if labels else ""
    require(str(signal) in labels, f"--signal {signal}: the data hold signals 0 to {data.signals - 1}{named}")
    return labels.index(str(signal))
