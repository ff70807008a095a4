"""A comparison of methods as a table and as the figures of the PDExplain paper."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pdedsl.language.family import Family
from pdedsl.results.scores import Scores
from pdedsl.results.values import Constant
from pdedsl.text import Tabular, jsonable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Run:
    """One method, trained and scored."""

    scores: Scores
    training_seconds: float
    inference_seconds: float
    # (seconds, training loss, validation loss) for each epoch.
    history: Sequence[Sequence[float]] = ()

    def r_squared(self) -> dict[str, float]:
        found = {}
        for name in self.scores.squared:
            if isinstance(self.scores.result.signals[0].coefficients[name], Constant):
                spread = float(self.scores.data.truth[name].var())
                found[name] = 1 - float(np.mean(self.scores.squared[name])) / spread if spread else math.nan
        return found

    def to_json(self) -> dict[str, Any]:
        spreads = {
            "parameter_mse_std": _spread(self.scores.parameter_errors),
            "prediction_mse_std": _spread(self.scores.prediction_errors),
        }
        seconds = {"training_seconds": self.training_seconds, "inference_seconds": self.inference_seconds}
        scores = {name: value for name, value in self.scores.to_json().items() if name != "notes"}
        return jsonable(scores | spreads | seconds | {"r_squared": self.r_squared(), "epochs": len(self.history)})


def _spread(errors: np.ndarray) -> float:
    return float(np.nanstd(errors)) if np.isfinite(errors).any() else math.nan


@dataclass(frozen=True)
class Comparison(Tabular):
    family: Family = field(repr=False)
    runs: Mapping[str, Run]
    # Methods that cannot serve the family, with the reason.
    skipped: Mapping[str, str]
    # Swept setting -> its value -> method -> scores.
    sweeps: Mapping[str, Mapping[float, Mapping[str, dict[str, Any]]]]

    def to_json(self) -> dict[str, Any]:
        sweeps = {
            name: [{"value": value, "methods": runs} for value, runs in points.items()]
            for name, points in self.sweeps.items()
        }
        return {
            "methods": {name: run.to_json() for name, run in self.runs.items()},
            "skipped": dict(self.skipped),
            "sweeps": sweeps,
        }

    def rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("method", "parameter MSE", "prediction MSE", "training", "inference", "failed")]
        rows += [_row(name, run.to_json()) for name, run in self.runs.items()]
        rows += [(name, "N/A", "N/A", "", "", "") for name in self.skipped]
        for setting, points in self.sweeps.items():
            rows += [
                _row(f"{name}, {setting} {value:g}", entry)
                for value, runs in points.items()
                for name, entry in runs.items()
            ]
        return rows

    def figures(self) -> dict[str, Figure]:
        from pdedsl.report.comparison_figures import draw_all

        return draw_all(self)


def _row(label: str, entry: Mapping[str, Any]) -> tuple[str, ...]:
    errors = [
        f"{entry[n]:.2g} ± {entry[n + '_std']:.2g}" if entry[n] is not None else "N/A"
        for n in ("parameter_mse", "prediction_mse")
    ]
    return (
        label,
        *errors,
        f"{entry['training_seconds']:.1f} s",
        f"{entry['inference_seconds']:.1f} s",
        f"{entry['failed']} of {entry['signals']}",
    )
