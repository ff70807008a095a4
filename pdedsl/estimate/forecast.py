"""Forecasts with intervals from fitted coefficients and starts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.errors import InputError
from pdedsl.estimate.sensitivity import NUDGE, batches, spread
from pdedsl.estimate.solves import Solves
from pdedsl.language import limits
from pdedsl.language.family import Family
from pdedsl.lowering.system import lower
from pdedsl.progress import log
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.backends.threads import for_each
from pdedsl.solve.problem import DEFAULT_TOLERANCE
from pdedsl.solve.space.grid import Sampling
from pdedsl.synthetic.evolving import as_fields, output_coordinates

# Past so many added frames, a spacing that suited the data no longer suits the forecast, which then gets the fewer.
_MANY_FRAMES, _SPACED_FRAMES = 100_000, 1000


@dataclass(frozen=True)
class Horizon:
    """Where a forecast is given: ascending times, and points that may form a grid."""

    times: np.ndarray
    points: np.ndarray
    grid: tuple[np.ndarray, ...] | None
    # For scoring: whole signals whose measured boundary, and nothing else, the forecast may follow past the context.
    boundary_from: Observations | None = None

    @classmethod
    def covering(cls, data: Observations) -> Horizon:
        return cls(data.times, data.points, data.grid, data.without_truth())

    @classmethod
    def of(cls, family: Family, data: Observations, until: float | None) -> Horizon:
        """The data's points and frame spacing, from the first frame to `until`. Scattered data get a regular grid."""
        times, points, grid = data.times, data.points, data.grid
        if len(times) * len(points) > 10 * len(data.frame):
            grid = tuple(output_coordinates(family)[name] for name in family.axis_names)
            times, points = np.linspace(times[0], times[-1], min(len(times), 101)), mesh_points(grid)
        if until is not None:
            times = cls.frames(times, until, family.time.backward)
            require_memory(3 * min(data.signals, 100) * len(times) * len(points), "the forecast")
        return cls(times, points, grid)

    @staticmethod
    def frames(times: np.ndarray, until: float, backward: bool) -> np.ndarray:
        """`times`, cut at `until` or carried on to it at their own spacing, or at a wider one if it is far."""
        direction = -1 if backward else 1
        ordered, end = direction * times[::direction], direction * until
        if not math.isfinite(end) or end < ordered[0]:
            raise InputError(
                f"--until {until:g} is not {'before' if backward else 'after'} the first frame, "
                f"t = {direction * ordered[0]:g}"
            )
        gaps = np.diff(ordered) if len(ordered) > 1 else np.array([(end - ordered[0]) / 100 or 1.0])
        gap = float(np.mean(gaps) if np.ptp(gaps) < 1e-3 * gaps.max() else np.median(gaps))
        if (extra := (end - ordered[-1]) / gap + 1e-3) > max(_MANY_FRAMES, 100 * len(ordered)):
            gap, extra = (end - ordered[-1]) / _SPACED_FRAMES, _SPACED_FRAMES + 1e-3
            log.info("--until %g lies far past the last frame, so the frames after that are %.3g apart", until, gap)
        ordered = np.append(
            ordered[ordered <= end + 1e-3 * gap], ordered[-1] + gap * np.arange(1, math.floor(extra) + 1)
        )
        falls_short = end - ordered[-1] > 1e-3 * min(gap, end - ordered[0])
        return direction * (np.append(ordered, end) if falls_short else ordered)[::direction]

    def dataset(self, family: Family, values: np.ndarray, widths: np.ndarray | None) -> xr.Dataset:
        """From (signal, real state, frame, point) with frames ascending."""
        system, names = lower(family), family.axis_names
        if self.grid is None:
            axes, coordinates = (
                ("point",),
                {name: ("point", column) for name, column in zip(names, self.points.T, strict=True)},
            )
        else:
            axes, coordinates = names, dict(zip(names, self.grid, strict=True))  # type: ignore[assignment, arg-type]
        shape = (*values.shape[:3], *(map(len, self.grid) if self.grid else [-1]))
        versions = (
            {"": values} if widths is None else {"": values, "_lower": values - widths, "_upper": values + widths}
        )
        variables = {
            name + suffix: (("signal", "t", *axes), as_fields(system, array.reshape(shape))[name])
            for name in family.field_names
            for suffix, array in versions.items()
        }
        return xr.Dataset(variables, {"t": self.times, **coordinates})


def forecast(
    solves: Solves,
    unknowns: np.ndarray,
    which: np.ndarray,
    times: np.ndarray,
    points: np.ndarray,
    covariance: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Values and standard errors, (signal, real state, frame, point), at `times` in the order of solving."""
    begin = solves.experiment.sampling.times[0]
    skip = int(times[0] > begin)
    sampling = Sampling(np.append([begin] * skip, times), points)
    require_memory(4 * len(which) * sampling.size, "the forecast")
    horizon = (times[-1] - begin) / (solves.experiment.sampling.times[-1] - begin)
    steps, solves.most_steps = (
        solves.most_steps,
        int(min(limits.STEPS, solves.most_steps * 4 * max(1, horizon) + 10 * len(times))),
    )
    values = solves.converge(unknowns, which, DEFAULT_TOLERANCE / 3, sampling).solution.values
    errors = None if covariance is None else _errors(solves, unknowns, which, covariance, sampling)
    solves.most_steps = steps
    shape = (len(which), -1, len(sampling.times), len(points))
    return values.reshape(shape)[:, :, skip:], None if errors is None else errors.reshape(shape)[:, :, skip:]


def _errors(
    solves: Solves, unknowns: np.ndarray, which: np.ndarray, covariance: np.ndarray, sampling: Sampling
) -> np.ndarray:
    """Moves the unknowns a little along each principal axis of their uncertainty, and adds up the squared effects."""
    sizes, errors = solves.sizes(unknowns, which), np.empty((len(which), len(solves.nuisance.parts), sampling.size))

    def work(rows: slice) -> None:
        units = sizes[rows]
        variances, axes = np.linalg.eigh(np.nan_to_num(covariance[rows]) / units[:, :, None] / units[:, None, :])
        moves, factors = NUDGE * axes.swapaxes(1, 2) * units[:, None, :], np.sqrt(variances.clip(0)) / NUDGE
        errors[rows] = spread(solves, unknowns[rows], which[rows], moves, factors, sampling)

    for_each(work, list(batches(len(which), errors[0].size * (2 + unknowns.shape[1] // 15))))
    return errors
