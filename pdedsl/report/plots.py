"""Pictures of any data: space against time, profiles, snapshots and animations."""

from __future__ import annotations

import os

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdedsl.data.atomic import atomic_path
from pdedsl.data.observations import Observations
from pdedsl.report.figures import as_real, draw_samples, panels, value_range

_MOST_ANIMATED = 60


def data_figure(data: Observations, signal: int) -> Figure:
    """In 1-D the whole signal beside five profiles; otherwise three snapshots."""
    frames = np.unique(np.linspace(0, len(data.times) - 1, 5 if len(data.axes) == 1 else 3).astype(int))
    columns = 1 + (len(frames) > 1) if len(data.axes) == 1 else len(frames)
    figure, axes = panels(columns * len(data.values), columns)
    for row, (name, values) in enumerate(data.values.items()):
        own, limits = axes[row * columns : (row + 1) * columns], value_range(values[signal])
        if len(data.axes) == 1 and columns == 2:
            draw_samples(own[0], data, values[signal], name, limits)
        for k, frame in enumerate(frames):
            _draw_frame(own[-1 if len(data.axes) == 1 else k], data, name, signal, frame, limits)
    if data.signals > 1:
        figure.suptitle(f"signal {signal} of {data.signals:,}")
    return figure


def _draw_frame(
    axes: Axes, data: Observations, name: str, signal: int, frame: int, limits: tuple[float, float]
) -> None:
    one = data.select_signals(slice(signal, signal + 1)).select_frames(frame, frame + 1)
    label = f"t = {data.times[frame]:.4g}" * (len(data.times) > 1)
    if len(data.axes) > 1:
        draw_samples(axes, one, one.values[name][0], ", ".join(filter(None, [name, label])), limits)
        return
    axes.plot(one.points[one.point, 0], as_real(one.values[name][0]), label=label or name)
    margin = 0.05 * (limits[1] - limits[0]) or 1.0
    axes.set(xlabel=data.axes[0], title=name, ylim=(limits[0] - margin, limits[1] + margin))
    axes.legend(fontsize="small", loc="upper right")


def save_animation(data: Observations, signal: int, path: str | os.PathLike[str]) -> None:
    from matplotlib.animation import PillowWriter

    figure, _ = panels(len(data.values))
    limits = {name: value_range(values[signal]) for name, values in data.values.items()}
    writer = PillowWriter(fps=10)
    with atomic_path(path) as draft, writer.saving(figure, draft, dpi=80):
        for frame in np.unique(np.linspace(0, len(data.times) - 1, _MOST_ANIMATED).astype(int)):
            figure.clear()
            for name, axes in zip(data.values, figure.subplots(1, len(data.values), squeeze=False)[0], strict=True):
                _draw_frame(axes, data, name, signal, frame, limits[name])
            writer.grab_frame()
