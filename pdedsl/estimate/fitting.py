"""From an experiment to a result: each signal's best fit, its coefficients and its forecast."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xarray as xr

from pdedsl.errors import InputError
from pdedsl.estimate.attempts import UNTRAINED, Attempt, Knowledge, best_attempts
from pdedsl.estimate.coefficients import describe
from pdedsl.estimate.experiment import Experiment
from pdedsl.estimate.forecast import Horizon, forecast
from pdedsl.estimate.heads import argument_ranges, visited
from pdedsl.estimate.lazy import Lazy, chained
from pdedsl.estimate.results import Result, Signal
from pdedsl.estimate.solves import Solves
from pdedsl.solve.threads import in_order

Progress = Callable[[int], None]

_BATCH_SAMPLES = 2**19


def batches(experiment: Experiment) -> list[slice]:
    """Signals that share an unknown go together, and others a batch at a time."""
    together = any(unknown.shared and unknown.name not in experiment.fixed for unknown in experiment.family.unknowns)
    size = (
        len(experiment)
        if together
        else max(1, _BATCH_SAMPLES // (len(experiment.data.frame) * len(experiment.data.values)))
    )
    return [slice(first, first + size) for first in range(0, len(experiment), size)]


def fit_experiment(
    experiment: Experiment,
    horizon: Horizon,
    knowledge: Knowledge = UNTRAINED,
    progress: Progress = lambda done: None,
) -> Result:
    names, extrapolated = [u.name for u in experiment.family.unknowns], check_horizon(experiment, horizon)
    best, parts = list[tuple[Attempt, int]](), []

    def fit_batch(batch: slice) -> tuple[list[tuple[Attempt, int]], Sequence[Signal]]:
        part = experiment.select(batch)
        fits = best_attempts(part, knowledge)
        novelties = knowledge.novelty(part) if knowledge.novelty else [""] * len(part)
        return fits, _judged(
            _in_order_of(fits, argument_ranges(part.family, part.data)), novelties, extrapolated, names, knowledge
        )

    for fits, signals in in_order(fit_batch, batches(experiment)):
        best += fits
        parts.append(signals)
        progress(len(fits))
    return Result(chained(parts), lambda intervals: _forecast(experiment, best, horizon, intervals), experiment.notes)


def _in_order_of(fits: list[tuple[Attempt, int]], ranges: Mapping[str, np.ndarray]) -> Sequence[Signal]:
    groups = _by_attempt(fits)
    found = chained(
        [_signals(fit, rows, {name: span[own] for name, span in ranges.items()}) for fit, (own, rows) in groups.items()]
    )
    places = np.concatenate([numbers for numbers, _ in groups.values()]).argsort()
    return Lazy(len(places), lambda number: found[places[number]])


def _judged(
    signals: Sequence[Signal], novelties: list[str], extrapolated: str, names: list[str], knowledge: Knowledge
) -> Sequence[Signal]:
    """With the shared unknowns, and `out_of_range` where the data or the horizon call for it."""
    shared = knowledge.shared

    def make(number: int) -> Signal:
        signal = signals[number]
        status, notes, found = signal.status, signal.notes, {**signal.coefficients, **shared}
        if novelties[number] and status in ("misfit", "not_converged", "blew_up"):
            status, notes = "out_of_range", (novelties[number], *notes)
        if extrapolated:
            status, notes = "out_of_range" if status == "ok" else status, (*notes, extrapolated)
        return Signal(status, signal.rms_misfit, {name: found[name] for name in names}, notes)

    return Lazy(len(signals), make)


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
            f"add a boundary line such as {example}"
        )
    for name, given in data.given.items():
        if "t" in given.dims and passes(float(given["t"][0]), float(given["t"][-1])):
            raise InputError(f"the forecast passes the end of the input '{name}', t = {float(given['t'][-1]):g}")
    for unknown in (unknown for unknown in family.unknowns if "t" in unknown.arguments):
        knots = experiment.knots[unknown.name][unknown.arguments.index("t")]
        low, high = (knots.low, knots.high) if unknown.name in experiment.fixed else visited(family, data, "t")[0]
        if passes(low, high):
            return (
                f"{unknown.name} is a function of t that is known only from {low:g} to {high:g}; "
                "the forecast extrapolates it"
            )
    return ""


def _by_attempt(best: list[tuple[Attempt, int]]) -> dict[Attempt, tuple[np.ndarray, np.ndarray]]:
    groups: dict[Attempt, list[tuple[int, int]]] = {}
    for number, (fit, row) in enumerate(best):
        groups.setdefault(fit, []).append((number, row))
    return {fit: (np.array(pairs)[:, 0], np.array(pairs)[:, 1]) for fit, pairs in groups.items()}


def _signals(fit: Attempt, rows: np.ndarray, ranges: Mapping[str, np.ndarray]) -> Sequence[Signal]:
    diagnosis, heads = fit.diagnosis, fit.refined.experiment.heads
    values = fit.refined.optimum.unknowns[rows, : len(heads)].copy()
    for k, row in enumerate(rows):
        for name in diagnosis.undetermined[row]:
            values[k, heads.layout.slices[name]] = np.nan
    coefficients = describe(heads, values, diagnosis.covariance[rows], diagnosis.reach[rows], ranges)
    if fit.windows is not None:
        worst = max(range(len(fit.windows)), key=fit.rank)
        note = (
            "small errors grow fast in this system, as in chaos, "
            f"so it was fitted on {len(fit.windows)} windows, each with its own start"
        )
        return [
            Signal(
                diagnosis.status[worst],
                float(np.sqrt(np.mean(diagnosis.rms**2))),
                coefficients[0],
                (note, *diagnosis.notes[worst]),
            )
        ]
    statuses, misfits = [diagnosis.status[row] for row in rows], diagnosis.rms[rows]
    notes = [tuple(diagnosis.notes[row]) for row in rows]
    return Lazy(len(rows), lambda k: Signal(statuses[k], float(misfits[k]), coefficients[k], notes[k]))


def _forecast(experiment: Experiment, best: list[tuple[Attempt, int]], horizon: Horizon, intervals: bool) -> xr.Dataset:
    direction = experiment.system.direction
    times = direction * horizon.times[::direction]
    values = np.full((len(best), len(experiment.system.parts), len(times), len(horizon.points)), np.nan)
    widths = values.copy() if intervals else None
    for fit, (numbers, rows) in _by_attempt(best).items():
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
