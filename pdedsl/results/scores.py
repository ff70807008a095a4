"""Scores a result against whole signals and, where the data hold it, the truth."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from pdedsl.data.observations import Observations
from pdedsl.errors import InputError
from pdedsl.language.family import Family
from pdedsl.results.horizon import at_samples
from pdedsl.results.values import Constant, Function, Result
from pdedsl.text import Tabular, jsonable

FEWEST_FRAMES = 3


def context_frames(frames: int, context: float) -> int:
    if not 0 < context < 1:
        raise InputError(f"--context is the share of frames that the estimator sees, between 0 and 1, not {context:g}")
    if frames <= FEWEST_FRAMES:
        raise InputError(
            f"too few frames: the data have {frames}, but a context takes {FEWEST_FRAMES} and a forecast one more"
        )
    return int(np.clip(round(context * frames), FEWEST_FRAMES, frames - 1))


def cut_context(family: Family, data: Observations, frames: int) -> Observations:
    """The first frames in the order of solving, without the truth."""
    total = len(data.times)
    return (
        data.select_frames(total - frames, total) if family.time.backward else data.select_frames(0, frames)
    ).without_truth()


@dataclass(frozen=True)
class Scores(Tabular):
    """Errors for each signal. A signal with no answer has NaN, and is counted in `failed`, never dropped silently."""

    prediction_errors: np.ndarray
    relative_errors: np.ndarray
    # Each unknown's squared error, and its error relative to its true size. Empty without the truth.
    squared: Mapping[str, np.ndarray]
    relative: Mapping[str, np.ndarray]
    statuses: Mapping[str, int]
    context: int
    # For figures.
    result: Result = field(repr=False)
    forecast: xr.Dataset = field(repr=False)
    data: Observations = field(repr=False)

    @classmethod
    def joined(cls, parts: Iterator[Scores]) -> Scores:
        """The result, the forecast and the data are those of the first part."""
        first = next(parts)
        errors = [
            (s.prediction_errors, s.relative_errors, s.squared, s.relative, s.statuses) for s in chain([first], parts)
        ]
        prediction, relative_l2, squared, relative, statuses = zip(*errors, strict=True)
        return replace(
            first,
            prediction_errors=np.concatenate(prediction),
            relative_errors=np.concatenate(relative_l2),
            squared={name: np.concatenate([part[name] for part in squared]) for name in first.squared},
            relative={name: np.concatenate([part[name] for part in relative]) for name in first.relative},
            statuses=dict(sum(map(Counter, statuses), Counter[str]()).most_common()),
        )

    @property
    def parameter_errors(self) -> np.ndarray:
        return (
            np.mean(list(self.squared.values()), axis=0)
            if self.squared
            else np.full(len(self.prediction_errors), np.nan)
        )

    @property
    def parameter_mse(self) -> float:
        return finite_mean(self.parameter_errors)

    @property
    def prediction_mse(self) -> float:
        return finite_mean(self.prediction_errors)

    @property
    def failed(self) -> int:
        return int((np.isnan(self.prediction_errors) | (np.isnan(self.parameter_errors) & bool(self.squared))).sum())

    def to_json(self) -> dict[str, Any]:
        by_name = {
            n: {"mse": finite_mean(e), "median_relative_error": _median(self.relative[n])}
            for n, e in self.squared.items()
        }
        return jsonable(
            {
                "signals": len(self.prediction_errors),
                "context_frames": self.context,
                "parameter_mse": self.parameter_mse,
                "prediction_mse": self.prediction_mse,
                "prediction_relative_l2": finite_mean(self.relative_errors),
                "coefficients": by_name,
                "statuses": dict(self.statuses),
                "failed": self.failed,
                "notes": self.result.notes,
            }
        )

    def rows(self) -> list[tuple[str, str]]:
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        rows = [
            (
                "signals",
                f"{statuses}; context of {self.context} frames"
                + f"; {self.failed} without a score" * bool(self.failed),
            )
        ]
        rows += [
            ("prediction MSE", f"{self.prediction_mse:.3g}"),
            ("  relative L2", f"{finite_mean(self.relative_errors):.3g}"),
        ]
        rows += [("parameter MSE", f"{self.parameter_mse:.3g}")] * bool(self.squared)
        return rows + [
            (f"  {n}", f"MSE {finite_mean(e):.3g}, median relative error {_median(self.relative[n]):.2g}")
            for n, e in self.squared.items()
        ]


def finite_mean(values: np.ndarray) -> float:
    return float(np.nanmean(values)) if np.isfinite(values).any() else math.nan


def _median(values: np.ndarray) -> float:
    return float(np.nanmedian(values)) if np.isfinite(values).any() else math.nan


def score(family: Family, result: Result, data: Observations, frames: int) -> Scores:
    """`result` saw the first `frames` of `data`, and its forecast covers all of the data's times and points."""
    forecast = result.make_forecast(False)
    later = data.frame < len(data.times) - frames if family.time.backward else data.frame >= frames
    errors, sizes, counts = np.zeros((3, data.signals))
    for name, values in data.values.items():
        predicted = at_samples(forecast, data, name, later)
        actual = values.compress(later, axis=1)
        present = ~np.isnan(actual)
        errors += np.where(present, abs(predicted - actual) ** 2, 0).sum(axis=1)
        sizes += np.where(present, abs(actual) ** 2, 0).sum(axis=1)
        counts += present.sum(axis=1)
    squared, relative = {}, {}
    signals, context = list(result.signals), data.select_samples(~later)
    for name in (name for name in data.truth if name in signals[0].coefficients):
        miss, size = _compare([signal.coefficients[name] for signal in signals], context, name)
        squared[name], relative[name] = miss, np.sqrt(miss / size.clip(1e-300))
    statuses: dict[str, int] = dict(Counter(str(signal.status) for signal in signals).most_common())
    return Scores(
        errors / counts.clip(1),
        np.sqrt(errors / sizes.clip(1e-300)),
        squared,
        relative,
        statuses,
        frames,
        result,
        forecast,
        data,
    )  # type: ignore[arg-type]


def _compare(estimates: list[Constant | Function], context: Observations, name: str) -> np.ndarray:
    """(2, signal): the mean squared error and the mean square of the truth; for a function, over the samples."""
    truth, first = context.truth[name].values, estimates[0]
    if not isinstance(first, Function):
        return np.array([np.array([estimate.value for estimate in estimates]) - truth, truth]) ** 2
    tables, places = [context.truth[name][f"{name}_{a}"].values for a in first.arguments], sample_places(context)
    found = np.full((2, len(estimates)), np.nan)
    for signal, estimate in enumerate(estimates if set(first.arguments) <= set(places) else ()):
        assert isinstance(estimate, Function)
        at = np.array([places[a][signal].clip(t[0], t[-1]) for a, t in zip(first.arguments, tables, strict=True)])
        at = at[:, ~np.isnan(at).any(axis=0)]
        true = from_table(tables, truth[signal], at)
        found[:, signal] = np.mean(np.square([estimate(*at) - true, true]), axis=1)
    return found


def sample_places(data: Observations) -> dict[str, np.ndarray]:
    """Time, coordinates and fields, each as (signal, sample)."""
    places = {"t": data.times[data.frame], **dict(zip(data.axes, data.points[data.point].T, strict=True))}
    places |= {name: values.real for name, values in data.values.items()}
    return {name: np.broadcast_to(values, (data.signals, len(data.frame))) for name, values in places.items()}


def from_table(tables: list[np.ndarray], values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """A tabulated function at places (argument, place)."""
    from scipy.interpolate import interpn

    if len(tables) == 1:
        return np.interp(at[0], tables[0], values)
    return interpn(tables, values, at.T, bounds_error=False, fill_value=None)
