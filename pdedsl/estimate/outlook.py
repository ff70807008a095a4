"""The forecast of signals that were fitted in several attempts, and whether it stays within what is known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from pdedsl.errors import InputError
from pdedsl.estimate.attempts import Attempt, by_attempt
from pdedsl.estimate.experiment import Experiment
from pdedsl.estimate.forecast import Horizon, forecast
from pdedsl.estimate.heads import visited
from pdedsl.estimate.solves import Solves

# A function of a field may be carried this share of its known range past either end.
_MARGIN = 0.25


def check_horizon(experiment: Experiment, horizon: Horizon) -> str:
    """Refuses a forecast past an input, and says so if it passes the end of an unknown function of time."""
    family, data = experiment.family, experiment.data
    margin = 1e-6 * np.ptp(horizon.times)

    def passes(low: float, high: float) -> bool:
        return horizon.times[0] < low - margin or horizon.times[-1] > high + margin

    if (
        experiment.family.has_measured_boundary
        and passes(data.times[0], data.times[-1])
        and horizon.boundary_from is None
    ):
        example = f"`{family.field_names[0]} = 0 on boundary` or `periodic {family.axis_names[0]}`"
        raise InputError(
            "a forecast past the data needs the boundary, which is only measured; "
            f"state it instead, as in {example}, or give it as an input that runs on: "
            f"`given edge(t)` and `{family.field_names[0]} = edge(t) at {family.axis_names[0]} = 0`"
        )
    for name, given in data.given.items():
        if "t" in given.dims and passes(float(given["t"][0]), float(given["t"][-1])):
            raise InputError(
                f"the forecast passes the end of the input '{name}', t = {float(given['t'][-1]):g}; "
                f"add later rows that hold {name} and leave the fields empty"
            )
    for unknown in (unknown for unknown in family.unknowns if "t" in unknown.arguments):
        knots = experiment.knots[unknown.name][unknown.arguments.index("t")]
        low, high = (knots.low, knots.high) if unknown.name in experiment.fixed else visited(family, data, "t")[0]
        if passes(low, high):
            return (
                f"{unknown.name} is a function of t that is known only from {low:g} to {high:g}; "
                "the forecast extrapolates it"
            )
    return ""


def unseen_states(
    experiment: Experiment, fits: list[tuple[Attempt, int]], horizon: Horizon, ranges: Mapping[str, np.ndarray]
) -> list[str]:
    """For each signal, a note if its forecast takes a field where an unknown function of it was never seen."""
    notes, data = [""] * len(fits), experiment.data
    uses = [
        (u, k, name) for u in experiment.family.unknowns for k, name in enumerate(u.arguments) if name in data.values
    ]
    if not uses or np.ptp(horizon.times) <= 1.001 * np.ptp(data.times):
        return notes
    some = replace(horizon, times=horizon.times[np.unique(np.linspace(0, len(horizon.times) - 1, 12).astype(int))])
    ahead = forecast_of(experiment, fits, some, intervals=False)
    for unknown, place, name in uses:
        reached, knots = ahead[name].values.reshape(len(fits), -1), experiment.knots[unknown.name][place]
        pooled = np.array([unknown.shared or bool(fit.refined.prior.population) for fit, _ in fits])
        low, high = np.where(pooled[:, None], [knots.low, knots.high], ranges[name]).T
        least, most = reached.min(axis=1), reached.max(axis=1)
        for k in np.flatnonzero(np.maximum(low - least, most - high) > _MARGIN * (high - low)):
            notes[k] = (
                f"{unknown.name} is known only for {name} from {low[k]:.3g} to {high[k]:.3g}; "
                f"the forecast spans {least[k]:.3g} to {most[k]:.3g}, and extrapolates it"
            )
    return notes


def forecast_of(
    experiment: Experiment, best: list[tuple[Attempt, int]], horizon: Horizon, intervals: bool
) -> xr.Dataset:
    direction = experiment.system.direction
    times = direction * horizon.times[::direction]
    values = np.full((len(best), len(experiment.system.parts), len(times), len(horizon.points)), np.nan)
    widths = values.copy() if intervals else None
    for fit, (numbers, rows) in by_attempt(best).items():
        stretches = [(numbers, rows, slice(None), 0.0)]
        if fit.windows is not None:
            edges = [0, *np.searchsorted(times, fit.windows[1:] - 1e-9 * np.ptp(times)), len(times)]
            stretches = [
                (numbers, np.array([k]), slice(*edges[k : k + 2]), at - fit.windows[0])
                for k, at in enumerate(fit.windows)
            ]
        for targets, sources, frames, shift in stretches:
            solved = ~fit.refined.optimum.failed[sources]
            targets, sources = targets[solved], sources[solved]
            if len(sources) and len(times[frames]):
                covariance = fit.diagnosis.covariance[sources] if intervals else None
                solves: Solves = fit.refined.shooting
                unknowns = fit.refined.optimum.unknowns[sources]
                if experiment.family.has_measured_boundary and horizon.boundary_from is not None:
                    solves, unknowns = solves.with_boundary(
                        horizon.boundary_from.select_signals(targets), unknowns, sources
                    )
                found, errors = forecast(solves, unknowns, sources, times[frames] - shift, horizon.points, covariance)
                values[targets, :, frames] = found
                if widths is not None and errors is not None:
                    widths[targets, :, frames] = fit.diagnosis.reach[sources, None, None, None] * errors
    return horizon.dataset(
        experiment.family, values[:, :, ::direction], None if widths is None else widths[:, :, ::direction]
    )
