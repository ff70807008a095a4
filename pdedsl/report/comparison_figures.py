"""The figures of the PDExplain paper, for any family."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from pdedsl.report.figures import draw_samples, panels, value_range
from pdedsl.results.horizon import at_samples
from pdedsl.results.scores import Scores, from_table, sample_places
from pdedsl.results.values import Function

if TYPE_CHECKING:
    from pdedsl.report.comparison import Comparison

_SWEEP_LABELS = {"size": "training signals", "context": "context ratio", "noise": "noise"}


def draw_all(comparison: Comparison) -> dict[str, Figure]:
    scores = {name: run.scores for name, run in comparison.runs.items()}
    first = next(iter(scores.values()))
    figures = {
        "Truth beside forecasts": _forecasts(scores),
        "Error against horizon": _horizon(scores, comparison.family.time.backward),
    }
    for unknown in comparison.family.unknowns:
        able = {method: entry for method, entry in scores.items() if unknown.name in entry.squared}
        if able and unknown.arguments:
            figures[f"The function {unknown.name} over time"] = _function_over_time(able, unknown.name)
        elif able and np.ptp(first.data.truth[unknown.name].values):
            figure, axes = panels(len(able))
            for panel, (method, entry) in zip(axes, able.items(), strict=True):
                true = entry.data.truth[unknown.name].values
                panel.plot(true, entry.result.values(unknown.name), ".", markersize=3)
                panel.axline((true[0], true[0]), slope=1, color="k", linewidth=0.8)
                title = f"{method}: R² = {comparison.runs[method].r_squared()[unknown.name]:.4f}"
                panel.set(title=title, xlabel=f"true {unknown.name}", ylabel=f"estimated {unknown.name}")
            figures[f"Estimated against true {unknown.name}"] = figure
    if trained := {method: np.array(run.history) for method, run in comparison.runs.items() if len(run.history)}:
        figures["Learning curves"], axes = panels(len(trained), 4)
        for panel, (method, history) in zip(axes, trained.items(), strict=True):
            panel.semilogy(history[:, 0], history[:, 1:], ".-", markersize=3, label=["training", "validation"])
            panel.set(title=method, xlabel="seconds", ylabel="loss")
            panel.legend(fontsize="small")
    for setting, points in comparison.sweeps.items():
        figures[f"Errors against {_SWEEP_LABELS[setting]}"], axes = panels(2)
        for panel, kind in zip(axes, ("prediction", "parameter"), strict=True):
            for k, method in enumerate(scores):
                errors = np.array([runs[method][f"{kind}_mse"] for runs in points.values()], float)
                if (errors > 0).any():
                    panel.semilogy(list(points), errors, "o-", color=f"C{k}", label=method)
                    panel.legend(fontsize="small")
            panel.set(
                xlabel=_SWEEP_LABELS[setting], ylabel=f"{kind} MSE", xscale="log" if setting == "size" else "linear"
            )
    return figures


def _forecasts(scores: dict[str, Scores]) -> Figure:
    data = next(iter(scores.values())).data
    name, values = next(iter(data.values.items()))
    figure, axes = panels(1 + len(scores))
    draw_samples(axes[0], data, values[0], f"{name}: truth", value_range(values[0]))
    for panel, (method, entry) in zip(axes[1:], scores.items(), strict=True):
        title = f"{method}: MSE {entry.prediction_errors[0]:.1e}"
        draw_samples(panel, data, at_samples(entry.forecast, data, name)[0], title, value_range(values[0]))
    return figure


def _horizon(scores: dict[str, Scores], backward: bool) -> Figure:
    figure, (axes,) = panels(1)
    figure.set_size_inches(6.5, 4)
    for method, entry in scores.items():
        data, later = entry.data, slice(-entry.context) if backward else slice(entry.context, None)
        squares = [
            abs(at_samples(entry.forecast.isel(signal=[k]), data, n)[0] - v[k]) ** 2
            for n, v in data.values.items()
            for k in range(min(data.signals, 200))
        ]
        errors = np.bincount(data.frame, np.nansum(squares, axis=0)) / np.bincount(
            data.frame, np.isfinite(squares).sum(axis=0)
        ).clip(1)
        axes.semilogy(data.times[later], errors[later].clip(1e-34), label=method)
    axes.axvline(
        data.times[-entry.context if backward else entry.context - 1],
        color="0.5",
        linestyle="--",
        label="end of context",
    )
    axes.set(xlabel="t", ylabel="prediction MSE")
    axes.legend(fontsize="small")
    return figure


def _function_over_time(scores: dict[str, Scores], name: str) -> Figure:
    """Along the first axis at four times: the truth on the true fields, and each estimate on its own forecast."""
    figure, axes = panels(4, 4)
    data = next(iter(scores.values())).data
    on_line = (data.points[:, 1:] == data.points[len(data.points) // 2, 1:]).all(axis=1)[data.point]
    for panel, frame in zip(axes, np.linspace(0, len(data.times) - 1, 4).astype(int), strict=True):
        chosen = on_line & (data.frame == frame)
        places = {key: values[0, chosen] for key, values in sample_places(data).items()}
        for method, entry in scores.items():
            function = entry.result.signals[0].coefficients[name]
            assert isinstance(function, Function)
            own = places | {field: at_samples(entry.forecast, data, field)[0, chosen].real for field in data.values}
            if set(function.arguments) <= set(places):
                panel.plot(
                    places[data.axes[0]], function(*(own[argument] for argument in function.arguments)), label=method
                )
        truth = data.truth[name][0]
        arguments, tables = (
            [str(axis).removeprefix(f"{name}_") for axis in truth.dims],
            [truth[a].values for a in truth.dims],
        )
        if set(arguments) <= set(places):
            panel.plot(
                places[data.axes[0]],
                from_table(tables, truth.values, np.array([places[argument] for argument in arguments])),
                "k--",
                linewidth=1,
                label="truth",
            )
        panel.set(title=f"t = {data.times[frame]:.3g}", xlabel=data.axes[0], ylabel=name)
    axes[0].legend(fontsize="small")
    return figure
