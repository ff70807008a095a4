"""A fit as a figure for a paper: data and fit in one panel with the band, the residuals below, and the correlations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.gridspec import SubplotSpec

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.language.family import Family
from pdedsl.report.figures import draw_function, draw_samples, labelled, value_range
from pdedsl.results.forecasts import Forecaster
from pdedsl.results.horizon import Horizon
from pdedsl.results.values import Correlation, Function, Result, Signal

_MOST_CURVES, _CURVE_POINTS = 8, 200
_PANEL, _COLUMNS = (4.6, 4.0), 3
# A logarithmic axis must spread the samples over at least this factor.
_DECADES = 10


class _Curves(NamedTuple):
    """One quantity's samples along one coordinate, in series that each hold the other coordinates fixed."""

    along: str
    at: np.ndarray
    series: dict[tuple[tuple[str, float], ...], np.ndarray]


def fit_figure(result: Result, signals: Sequence[int]) -> Figure:
    """Each signal has rows of its own."""
    assert result.fits is not None
    plans = [(result.fits.of_signal(number), result.signals[number]) for number in signals]
    counts = [_count_panels(*plan) for plan in plans]
    rows = [-(-count // _COLUMNS) for count in counts]
    figure = Figure(figsize=(_PANEL[0] * min(max(counts), _COLUMNS), _PANEL[1] * sum(rows)), layout="constrained")
    parts = figure.subfigures(len(plans), 1, squeeze=False, height_ratios=rows)[:, 0]
    for number, part, (fits, found), own in zip(signals, parts, plans, rows, strict=True):
        _draw_signal(part, iter(part.add_gridspec(own, min(max(counts), _COLUMNS))), fits, found)
        if len(result.signals) > 1:
            part.suptitle(found.label or f"signal {number}", parse_math=False)
    return figure


def _count_panels(fits: Forecaster, found: Signal) -> int:
    family, data = fits.experiment.family, fits.experiment.data
    functions = sum(isinstance(entry, Function) for entry in found.coefficients.values())
    return (
        sum(1 if _curves(family, data, name) else 3 for name in data.values)
        + functions
        + (len(found.correlation.names) > 1)
    )


def _draw_signal(figure: SubFigure, places: Iterator[SubplotSpec], fits: Forecaster, found: Signal) -> None:
    family, data = fits.experiment.family, fits.experiment.data
    functions = {name: entry for name, entry in found.coefficients.items() if isinstance(entry, Function)}
    curves = {name: _curves(family, data, name) for name in data.values}
    for name, own in curves.items():
        fitted = fits.at_samples(name)
        if own:
            rows = next(places).subgridspec(2, 1, height_ratios=[3, 1], hspace=0)
            upper = figure.add_subplot(rows[0])
            lower = figure.add_subplot(rows[1], sharex=upper)
            upper.tick_params(labelbottom=False)
            _draw_curves(upper, lower, fits, name, own, fitted)
            continue
        actual = data.values[name][0]
        for word, shown in (("data", actual), ("fit", fitted), ("residual", actual - fitted)):
            limits = None if word == "residual" else value_range(actual)
            draw_samples(
                figure.add_subplot(next(places)),
                data,
                shown,
                f"{labelled(name, family.units)}: {word}",
                limits,
                family.units,
            )
    for name, function in functions.items():
        draw_function(figure.add_subplot(next(places)), name, function, None, family.units)
    if len(found.correlation.names) > 1:
        _draw_correlation(figure.add_subplot(next(places)), found.correlation)


def _curves(family: Family, data: Observations, name: str) -> _Curves | None:
    """Each sensor's record if they are few, and else some profiles. None where that would not show the data."""
    places = {"t": data.times[data.frame], **dict(zip(data.axes, data.points[data.point].T, strict=True))}
    samples = np.flatnonzero(~np.isnan(data.values[name][0]))
    names = [*([] if family.steady else ["t"]), *family.measurable[name]]
    if np.iscomplexobj(data.values[name]):
        return None
    for along in sorted(names, key=lambda axis: -len(np.unique(places[axis][samples]))):
        others = [axis for axis in names if axis != along]
        table = np.reshape([places[axis][samples] for axis in others], (len(others), len(samples))).T
        keys, number = np.unique(table, axis=0, return_inverse=True)
        is_movie = len(names) == 2 and "t" in others and len(samples) >= 4 * len(keys)
        if len(keys) <= _MOST_CURVES or is_movie:
            chosen = np.unique(
                np.linspace(0, len(keys) - 1, _MOST_CURVES if len(keys) <= _MOST_CURVES else 6).round().astype(int)
            )
            series = {tuple(zip(others, keys[k].tolist(), strict=True)): samples[number.ravel() == k] for k in chosen}
            return _Curves(along, places[along], series)
    return None


def is_logarithmic(values: np.ndarray) -> bool:
    """Whether the positive ones lie far more evenly on a logarithmic axis than on a linear one."""
    distinct = np.unique(values[values > 0])
    if len(distinct) < 5 or (values < 0).any() or distinct[-1] < _DECADES * distinct[0]:
        return False
    even = np.linspace(0, 1, len(distinct))
    linear, logged = (abs((own - own[0]) / np.ptp(own) - even).mean() for own in (distinct, np.log(distinct)))
    return bool(logged < linear / 2)


def _draw_curves(upper: Axes, lower: Axes, fits: Forecaster, name: str, curves: _Curves, fitted: np.ndarray) -> None:
    family, values = fits.experiment.family, fits.experiment.data.values[name][0]
    every = np.concatenate(list(curves.series.values()))
    at, is_logged = curves.at[every], is_logarithmic(curves.at[every])
    dense = (
        np.geomspace(at[at > 0].min(), at.max(), _CURVE_POINTS)
        if is_logged
        else np.linspace(at.min(), at.max(), _CURVE_POINTS)
    )
    dense = np.union1d(dense, at[at >= dense[0]][:: 1 + len(at) // (5 * _CURVE_POINTS)])
    forecast = _along(fits, curves, dense)
    for key, samples in curves.series.items():
        line = forecast.isel(signal=0).sel(dict(key))
        label = ", ".join(f"{axis} = {value:.4g} {family.units.get(axis, '')}".strip() for axis, value in key)
        style: dict[str, Any] = {"markersize": 4 if len(samples) < 100 else 1.5, "rasterized": len(samples) > 2000}
        (points,) = upper.plot(
            curves.at[samples], values[samples], "o", alpha=0.7, markeredgewidth=0, label=label or "data", **style
        )
        upper.fill_between(
            dense, line[f"{name}_lower"], line[f"{name}_upper"], color=points.get_color(), alpha=0.2, linewidth=0
        )
        upper.plot(
            dense,
            line[name],
            color=points.get_color() if key else "0.1",
            linewidth=1,
            label=None if key else "fit, 95% band",
        )
        lower.plot(
            curves.at[samples], (values - fitted)[samples], "o", color=points.get_color(), markeredgewidth=0, **style
        )
    lower.axhline(0, color="0.5", linewidth=0.8)
    lower.set(xlabel=labelled(curves.along, family.units), ylabel="residual", xscale="log" if is_logged else "linear")
    spans_decades = is_logarithmic(values[every]) and values[every].max() > _DECADES**2 * values[every].min() > 0
    upper.set(ylabel=labelled(name, family.units), yscale="log" if spans_decades else "linear")
    upper.legend(fontsize="small", frameon=False)


def _along(fits: Forecaster, curves: _Curves, dense: np.ndarray) -> xr.Dataset:
    data = fits.experiment.data
    lines: dict[str, np.ndarray] = {
        "t": data.times[:1],
        **{axis: data.points[:1, k] for k, axis in enumerate(data.axes)},
    }
    for axis, _ in next(iter(curves.series)):
        lines[axis] = np.unique([dict(key)[axis] for key in curves.series])
    times, *grid = (lines | {curves.along: dense}).values()
    return fits.dataset(Horizon(times, mesh_points(grid), tuple(grid)), intervals=True)


def _draw_correlation(axes: Axes, correlation: Correlation) -> None:
    ticks = range(len(correlation.names))
    axes.imshow(correlation.matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    for (row, column), value in np.ndenumerate(correlation.matrix) if len(ticks) <= 8 else ():
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color="w" if abs(value) > 0.6 else "k")
    axes.set_xticks(ticks, correlation.names)
    axes.set_yticks(ticks, correlation.names)
    axes.set_title("correlation of the errors", fontsize="medium")
