"""A result from coefficients that were proposed, not fitted: the forecast starts from the last frame as it is."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import argument_ranges
from pdedsl.results.coefficients import describe, in_terms_of, shared_names
from pdedsl.results.derived import derive_unchecked
from pdedsl.results.forecasts import check_horizon
from pdedsl.results.horizon import Horizon
from pdedsl.results.lazy import Lazy
from pdedsl.results.values import Constant, Function, Result, Signal
from pdedsl.solve.space.grid import Grid, Sampling

UNCHECKED = "not refined through the solver, so it has no interval and the misfit is unchecked"


def unrefined_result(
    experiment: Experiment,
    values: np.ndarray,
    horizon: Horizon,
    settled: Mapping[str, Constant | Function] | None = None,
) -> Result:
    heads, notes = experiment.select(slice(64)).heads, (UNCHECKED, *filter(None, [check_horizon(experiment, horizon)]))
    found = describe(heads, values, None, np.ones(len(values)), argument_ranges(experiment.family, experiment.data))
    # `ok` promises a checked answer, which this is not.
    family, derived = experiment.family, derive_unchecked(experiment, values, settled or {})

    def make(k: int) -> Signal:
        return in_terms_of(
            family, Signal("unchecked", math.nan, {**found[k], **(settled or {})}, notes, derived=derived[k])
        )

    forecast = partial(_forecast, experiment, values, horizon)
    return Result(Lazy(len(found), make), lambda intervals: forecast(), experiment.notes, shared=shared_names(family))


def _forecast(experiment: Experiment, values: np.ndarray, horizon: Horizon) -> xr.Dataset:
    """The data up to their last frame, and the solver from there."""
    lattice, system = experiment.raw_lattice, experiment.system
    times = system.direction * horizon.times[:: system.direction]
    ahead = times > lattice.times[-1] + 1e-9 * np.ptp(times)
    fields = np.full((len(experiment), len(system.parts), len(times), len(horizon.points)), np.nan)
    if lattice.is_original:
        fields[:, experiment.observed, : (~ahead).sum()] = experiment.values.reshape(*lattice.values.shape[:3], -1)[
            :, :, : (~ahead).sum()
        ]

    def starts(grid: Grid, which: np.ndarray) -> np.ndarray:
        return experiment.states_on(grid, which, frames=slice(-4, None))[:, -1]

    sampling = Sampling(np.append(lattice.times[-1], times[ahead]), horizon.points)
    solved = experiment.problem.solve(
        experiment.parameters(values, slice(None)), starts, sampling, most_steps=1_000_000
    )
    fields[:, :, ahead] = solved.solution.values.reshape(*fields.shape[:2], -1, len(horizon.points))[:, :, 1:]
    return horizon.dataset(experiment.family, experiment.data, fields[:, :, :: system.direction], None)
