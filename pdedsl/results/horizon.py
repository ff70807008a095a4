"""Where a forecast is given, and its form as a data set."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pdedsl.data.observations import Observations, mesh_points
from pdedsl.errors import InputError
from pdedsl.estimate.model.steady_problem import SteadyProblem
from pdedsl.language.family import NO_AXIS, Family
from pdedsl.lowering.system import lower
from pdedsl.progress import log
from pdedsl.solve.backends.memory import require_memory
from pdedsl.synthetic.datasets import with_units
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
    # Whether it goes on past the data, as was asked. Otherwise a signal's forecast ends with its own last sample.
    is_ahead: bool = False

    @classmethod
    def covering(cls, data: Observations) -> Horizon:
        return cls(data.times, data.points, data.grid, data.without_truth())

    @classmethod
    def of(cls, family: Family, data: Observations, until: float | None) -> Horizon:
        """The data's points and frame spacing, from the first frame to `until`. Scattered data get a regular grid."""
        times, points, grid = data.times, data.points, data.grid
        if len(times) * len(points) > 10 * len(data.frame) and data.runs is None:
            grid = tuple(output_coordinates(family)[name] for name in family.axis_names)
            times, points = np.linspace(times[0], times[-1], min(len(times), 101)), mesh_points(grid)
        elif not (placed := family.axes_of(data.values)) >= set(family.axis_names):
            lines = zip(family.axis_names, data.points.T, strict=True)
            grid = tuple(np.unique(at) if axis in placed else output_coordinates(family)[axis] for axis, at in lines)
            points = mesh_points(grid)
        if until is not None:
            times = cls.frames(times, until, family.time.backward)
            require_memory(3 * min(data.signals, 100) * len(times) * len(points), "the forecast")
        return cls(times, points, grid, is_ahead=until is not None)

    @classmethod
    def of_steady(cls, problem: SteadyProblem) -> Horizon:
        """The data's own grid where they have one, and otherwise the solver's."""
        own = problem.data.grid
        grid = own if own and min(map(len, own)) > 1 else problem.equations.grid.coordinates
        return cls(np.zeros(1), mesh_points(grid), grid)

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

    def dataset(self, family: Family, data: Observations, values: np.ndarray, widths: np.ndarray | None) -> xr.Dataset:
        """From (signal, recorded array, frame, point) with frames ascending.

        A steady family's inputs go with it, so that the file is data again.
        """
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
        variables = {}
        for name, suffix in itertools.product((*family.field_names, *family.observed), versions):
            whole = xr.Variable(("signal", "t", *axes), as_fields(system, versions[suffix].reshape(shape))[name])
            own = family.measurable[name]
            variables[name + suffix] = whole.isel({a: 0 for a in axes if not own or a not in (*own, "point")})
        dataset = with_units(
            family,
            xr.Dataset(variables, {"t": self.times, **coordinates}).drop_vars(NO_AXIS, errors="ignore"),
            data.is_converted,
        )
        if not family.steady:
            return dataset
        dataset = dataset.isel(t=0, drop=True)
        for name, given in data.given.items():
            along = [str(axis) for axis in given.dims[1:]]
            nearest = {axis: abs(given[axis].values - dataset[axis].values[:, None]).argmin(axis=1) for axis in along}
            dataset[name] = (("signal", *along), given.isel(nearest).values)
        return dataset


def at_samples(
    forecast: xr.Dataset, data: Observations, name: str, some: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """(signal, sample), from a forecast whose first times and whose points are the data's."""
    dims = [dim for dim in ("signal", "t", "point", *data.axes) if dim in forecast.dims]
    everywhere = forecast[name].variable.set_dims({dim: forecast.sizes[dim] for dim in dims}).values
    return everywhere.reshape(len(everywhere), -1).take((data.frame * len(data.points) + data.point)[some], axis=1)
