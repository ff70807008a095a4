"""Pictures of any data: space against time, profiles, snapshots and animations."""

from __future__ import annotations

import os

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdedsl.data.observations import Observations
from pdedsl.data.output.atomic import atomic_path
from pdedsl.data.survey import BAND_ENDS
from pdedsl.report.figures import as_real, draw_samples, labelled, panels, value_range

_MOST_ANIMATED = 60


def data_figure(data: Observations, signal: int) -> Figure:
    """In 1-D the whole signal beside five profiles, or the record of a lone sensor; otherwise three snapshots."""
    frames = np.unique(np.linspace(0, len(data.times) - 1, 5 if len(data.axes) == 1 else 3).astype(int))
    is_lone, fields = len(data.points) == 1, _fields(data)
    columns = 1 if is_lone else 1 + (len(frames) > 1) if len(data.axes) == 1 else len(frames)
    figure, axes = panels(columns * len(fields), columns)
    for row, name in enumerate(fields):
        own, limits = axes[row * columns : (row + 1) * columns], value_range(data.values[name][signal])
        if is_lone:
            place = ", ".join(f"{axis} = {at:g}" for axis, at in zip(data.axes, data.points[0], strict=True))
            _draw_curve(own[0], data.times[data.frame], data, name, signal, place or name)
            own[0].set(xlabel=labelled("t", data.units), title=labelled(name, data.units))
            continue
        if len(data.axes) == 1 and columns == 2:
            draw_samples(own[0], data, data.values[name][signal], labelled(name, data.units), limits, data.units)
        for k, frame in enumerate(frames):
            _draw_frame(own[-1 if len(data.axes) == 1 else k], data, name, signal, frame, limits)
    if data.signals > 1:
        figure.suptitle(f"signal {signal} of {data.signals:,}")
    return figure


def _fields(data: Observations) -> list[str]:
    ends = {name + end for name in data.values for end in BAND_ENDS}
    return [name for name in data.values if name not in ends]


def _draw_curve(axes: Axes, at: np.ndarray, data: Observations, name: str, signal: int, label: str) -> None:
    (line,) = axes.plot(at, as_real(data.values[name][signal]), label=label)
    ends = [data.values[name + end][signal] for end in BAND_ENDS if name + end in data.values]
    if len(ends) == 2 and np.isrealobj(ends[0]):
        axes.fill_between(at, ends[0], ends[1], color=line.get_color(), alpha=0.25, linewidth=0)
    axes.legend(fontsize="small", loc="upper right")


def _draw_frame(
    axes: Axes, data: Observations, name: str, signal: int, frame: int, limits: tuple[float, float]
) -> None:
    one = data.select_signals(slice(signal, signal + 1)).select_frames(frame, frame + 1)
    label = f"t = {data.times[frame]:.4g}" * (len(data.times) > 1)
    if len(data.axes) > 1:
        draw_samples(axes, one, one.values[name][0], ", ".join(filter(None, [name, label])), limits)
        return
    _draw_curve(axes, one.points[one.point, 0], one, name, 0, label or name)
    margin = 0.05 * (limits[1] - limits[0]) or 1.0
    axes.set(
        xlabel=labelled(data.axes[0], data.units),
        title=labelled(name, data.units),
        ylim=(limits[0] - margin, limits[1] + margin),
    )


def save_animation(data: Observations, signal: int, path: str | os.PathLike[str]) -> None:
    from matplotlib.animation import PillowWriter

    limits = {name: value_range(data.values[name][signal]) for name in _fields(data)}
    figure, _ = panels(len(limits))
    writer = PillowWriter(fps=10)
    with atomic_path(path) as draft, writer.saving(figure, draft, dpi=80):
        for frame in np.unique(np.linspace(0, len(data.times) - 1, _MOST_ANIMATED).astype(int)):
            figure.clear()
            for name, axes in zip(limits, figure.subplots(1, len(limits), squeeze=False)[0], strict=True):
                _draw_frame(axes, data, name, signal, frame, limits[name])
            writer.grab_frame()
