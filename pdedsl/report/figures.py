"""Pictures of fields, forecasts and learned functions."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdedsl.data.observations import Observations
from pdedsl.data.output.atomic import atomic_path
from pdedsl.language.family import NO_AXIS
from pdedsl.results.horizon import at_samples
from pdedsl.results.values import Function, Result

PICTURE_SUFFIXES = (".png", ".pdf", ".svg")
_PANEL = (3.7, 2.9)


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(_PANEL[0] * columns, _PANEL[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def save_figure(figure: Figure, path: str | os.PathLike[str], dpi: int = 110) -> None:
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=dpi, format=Path(path).suffix[1:].lower())


def labelled(name: str, units: Mapping[str, str]) -> str:
    return f"{name} [{units[name]}]" if name in units else name


def as_real(values: np.ndarray) -> np.ndarray:
    return abs(values) if np.iscomplexobj(values) else values


def draw_samples(
    axes: Axes,
    data: Observations,
    values: np.ndarray,
    title: str,
    limits: tuple[float, float] | None = None,
    units: Mapping[str, str] | None = None,
) -> None:
    """One signal's samples: space against time in 1-D, and otherwise the last frame (its middle slice in 3-D).

    Without `limits` the values are errors, and are shown around zero.
    """
    values = as_real(values)
    reach = float(np.max(abs(values), initial=0, where=np.isfinite(values))) or 1.0
    style: dict[str, Any] = (
        {"vmin": limits[0], "vmax": limits[1], "cmap": "viridis"}
        if limits
        else {"vmin": -reach, "vmax": reach, "cmap": "RdBu_r"}
    )
    places, labels = np.column_stack([data.times[data.frame], data.points[data.point]]), ["t", *data.axes]
    if len(data.axes) > 1:
        keep = data.frame == len(data.times) - 1
        title += f", t = {data.times[-1]:.3g}" * (len(data.times) > 1)
        if len(data.axes) == 3:
            keep &= places[:, 3] == np.quantile(places[:, 3], 0.5, method="nearest")
        places, values, labels = places[keep, 1:3], values[keep], labels[1:3]
    (across, column), (up, row) = (np.unique(places[:, k], return_inverse=True) for k in (0, 1))
    if len(data.axes) == 1 and len(up) <= 3:
        for k, position in enumerate(up):
            axes.plot(
                places[row == k, 0],
                values[row == k],
                ".-",
                markersize=3,
                linewidth=0.8,
                label=f"{labels[1]} = {position:g}",
            )
        if labels[1] != NO_AXIS:
            axes.legend(fontsize="small")
        labels[1] = ""
    elif len(across) * len(up) <= 2 * len(values):
        table = np.full((len(up), len(across)), np.nan)
        table[row, column] = values
        axes.figure.colorbar(axes.pcolormesh(across, up, table, rasterized=True, **style), ax=axes)
    else:
        axes.figure.colorbar(axes.scatter(places[:, 0], places[:, 1], c=values, s=8, rasterized=True, **style), ax=axes)
    axes.set(
        title=title, xlabel=labelled(labels[0], units or data.units), ylabel=labelled(labels[1], units or data.units)
    )


def value_range(values: np.ndarray) -> tuple[float, float]:
    finite = as_real(values[np.isfinite(values)])
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def _interpolated(forecast: xr.Dataset, data: Observations, name: str, signal: int) -> np.ndarray:
    """A forecast at the places and times of the data's samples."""
    field = forecast[name][signal]
    points = math.prod(forecast.sizes.get(dim, 1) for dim in ("point", *data.axes))
    if np.array_equal(field["t"].values[: len(data.times)], data.times) and points == len(data.points):
        return at_samples(forecast.isel(signal=[signal]), data, name)[0]
    places = {"t": data.times[data.frame], **dict(zip(data.axes, data.points[data.point].T, strict=True))}
    return field.interp({axis: xr.DataArray(at) for axis, at in places.items() if axis in field.dims}).values


def draw_function(
    axes: Axes, name: str, function: Function, truth: xr.DataArray | None = None, units: Mapping[str, str] | None = None
) -> None:
    title = f"{name}({', '.join(function.arguments)})" + (f" = {function.formula}" if function.formula else "")
    units = {**(units or {}), name: function.unit} if function.unit else units or {}
    if len(function.at) == 1:
        axes.set_ylabel(labelled(name, units))
        axes.fill_between(function.at[0], *function.interval, alpha=0.25, linewidth=0)
        axes.plot(function.at[0], function.value, label="estimate")
        if truth is not None:
            axes.plot(
                function.at[0],
                np.interp(function.at[0], truth[truth.dims[0]], truth),
                "k--",
                linewidth=1,
                label="truth",
            )
            axes.legend(fontsize="small")
    else:
        middle: tuple[Any, ...] = (..., *(len(at) // 2 for at in function.at[2:]))
        axes.figure.colorbar(axes.pcolormesh(*function.at[:2], function.value[middle].T, shading="gouraud"), ax=axes)
        axes.set_ylabel(labelled(function.arguments[1], units))
    axes.set_title(title, fontsize="medium")
    axes.set_xlabel(labelled(function.arguments[0], units))


def result_figure(
    result: Result,
    forecast: xr.Dataset,
    data: Observations,
    signal: int = 0,
    words: Sequence[str] = ("data", "fit", "residual"),
    context_end: float | None = None,
) -> Figure:
    """For each field the data, the model and their difference; then each learned function."""
    functions: Mapping[str, Function] = {
        n: c for n, c in result.signals[signal].coefficients.items() if isinstance(c, Function)
    }
    figure, axes = panels(3 * len(data.values) + len(functions), 4 if len(data.values) == len(functions) == 1 else 3)
    for row, (name, values) in enumerate(data.values.items()):
        actual, fitted = values[signal], _interpolated(forecast, data, name, signal)
        label = f"|{name}|" if np.iscomplexobj(actual) else name
        for column, shown in enumerate((actual, fitted, actual - fitted)):
            panel = axes[3 * row + column]
            draw_samples(panel, data, shown, f"{label}: {words[column]}", value_range(actual) if column < 2 else None)
            if context_end is not None and len(data.axes) == 1:
                panel.axvline(context_end, color="0.5", linestyle="--", linewidth=1)
    for panel, (name, function) in zip(axes[3 * len(data.values) :], functions.items(), strict=True):
        draw_function(panel, name, function, data.truth[name][signal] if name in data.truth else None)
    return figure
