"""Coefficients as variables of a forecast's data set."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pdedsl.solve.space.splines import apply_along

if TYPE_CHECKING:
    from pdedsl.results.values import Constant, Function

# Entries along an argument that is no coordinate of the forecast.
_ENTRIES = 33


class Estimates:
    """Takes one signal at a time. A function lies on the forecast's own coordinates, and is NaN beyond the data."""

    def __init__(self, forecast: xr.Dataset) -> None:
        self.lines = {str(name): forecast[name].values for name in forecast.dims if name in forecast.coords}
        self.rows: dict[str, list[Any]] = {}
        self._last: dict[str, tuple[object, Any]] = {}

    def add(self, entries: Mapping[str, Constant | Function]) -> None:
        for name, entry in entries.items():
            # A shared function is the same for every signal.
            key = getattr(entry, "spline", entry)
            if name not in self._last or self._last[name][0] is not key:
                self._last[name] = (key, entry.value if key is entry else self._tabulated(entry))  # type: ignore[arg-type]
            self.rows.setdefault(name, []).append(self._last[name][1])

    def _tabulated(self, function: Function) -> tuple[np.ndarray, ...]:
        """The value, the two ends of its band, and the places along each argument."""
        pairs = list(zip(function.arguments, function.at, strict=True))
        places = [self.lines.get(name, np.linspace(at[0], at[-1], _ENTRIES)) for name, at in pairs]
        matrices = [_interpolation(at, new) for new, at in zip(places, function.at, strict=True)]
        gaps = apply_along(matrices, function.interval - function.value)
        value = function(*np.ix_(*places)) + 0 * gaps[0]
        return value, *(value + gaps), *places

    def variables(self, entries: Mapping[str, Constant | Function]) -> dict[str, xr.Variable]:
        """`entries` are those of any signal."""
        found = {}
        for name, entry in entries.items():
            label, attrs = f"{name}_estimate", {"units": entry.unit} if entry.unit else {}
            if not (arguments := getattr(entry, "arguments", ())):
                found[label] = xr.Variable("signal", np.array(self.rows[name], float), attrs)
                continue
            dims = [argument if argument in self.lines else f"{label}_{argument}_entry" for argument in arguments]
            columns = list(map(np.array, zip(*self.rows[name], strict=True)))
            for suffix, column in zip(("", "_lower", "_upper"), columns, strict=False):
                found[label + suffix] = xr.Variable(("signal", *dims), column, attrs)
            for argument, dim, column in zip(arguments, dims, columns[3:], strict=True):
                if argument != dim:
                    found[f"{label}_{argument}"] = xr.Variable(("signal", dim), column)
        return found


def _interpolation(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """(new, old), linear between even places and NaN outside them."""
    position = (new - old[0]) / (old[1] - old[0] or 1.0)
    matrix = (1 - abs(position.clip(0, len(old) - 1)[:, None] - np.arange(len(old)))).clip(0)
    return np.where((abs(position - position.clip(0, len(old) - 1)) < 1e-6)[:, None], matrix, np.nan)
