"""From an experiment to a result: each signal's best fit, its coefficients and its status."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pdedsl.estimate.attempts import UNTRAINED, Attempt, Knowledge, best_attempts, by_attempt
from pdedsl.estimate.coefficients import describe
from pdedsl.estimate.experiment import Experiment
from pdedsl.estimate.forecast import Horizon
from pdedsl.estimate.heads import argument_ranges
from pdedsl.estimate.lazy import Lazy, chained
from pdedsl.estimate.outlook import check_horizon, forecast_of, unseen_states
from pdedsl.estimate.refine import SOLVER_LEVEL
from pdedsl.estimate.results import Result, Signal
from pdedsl.solve.backends.threads import in_order

Progress = Callable[[int], None]

GRID_NOTE = "the declared grid is off by about"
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
    names, in_time = [unknown.name for unknown in experiment.family.unknowns], check_horizon(experiment, horizon)
    best, parts = list[tuple[Attempt, int]](), []

    def fit_batch(batch: slice) -> tuple[list[tuple[Attempt, int]], Sequence[Signal]]:
        part = experiment.select(batch)
        fits, ranges = best_attempts(part, knowledge), argument_ranges(part.family, part.data)
        novelties = knowledge.novelty(part) if knowledge.novelty else [""] * len(part)
        ahead = replace(horizon, boundary_from=horizon.boundary_from and horizon.boundary_from.select_signals(batch))
        beyond = [in_time] * len(part) if in_time else unseen_states(part, fits, ahead, ranges)
        is_unusual = [bool(knowledge.population and not fit.refined.prior.population) for fit, _ in fits]
        signals = _in_order_of(fits, ranges)
        return fits, _judged(signals, novelties, beyond, is_unusual, names, knowledge)

    for fits, signals in in_order(fit_batch, batches(experiment)):
        best += fits
        parts.append(signals)
        progress(len(fits))
    error, notes = max(fit.diagnosis.grid_error for fit, _ in best), experiment.notes
    if error > SOLVER_LEVEL:
        notes += (f"{GRID_NOTE} {error:.1%} of the data's spread; the intervals take that grid as exact",)
    return Result(chained(parts), lambda intervals: forecast_of(experiment, best, horizon, intervals), notes)


def _in_order_of(fits: list[tuple[Attempt, int]], ranges: Mapping[str, np.ndarray]) -> Sequence[Signal]:
    groups = by_attempt(fits)
    found = chained(
        [_signals(fit, rows, {name: span[own] for name, span in ranges.items()}) for fit, (own, rows) in groups.items()]
    )
    places = np.concatenate([numbers for numbers, _ in groups.values()]).argsort()
    return Lazy(len(places), lambda number: found[places[number]])


def _judged(
    signals: Sequence[Signal],
    novelties: list[str],
    beyond: list[str],
    is_unusual: list[bool],
    names: list[str],
    knowledge: Knowledge,
) -> Sequence[Signal]:
    """With what training settled, and `out_of_range` where the data or the forecast call for it."""

    def make(number: int) -> Signal:
        signal = signals[number]
        status, notes, found = signal.status, signal.notes, {**signal.coefficients, **knowledge.settled}
        if knowledge.undetermined:
            note = f"the training signals did not determine {', '.join(knowledge.undetermined)}"
            status, notes = "unidentifiable" if status == "ok" else status, (*notes, note)
        if novelties[number] and status in ("misfit", "not_converged", "blew_up"):
            status, notes = "out_of_range", (novelties[number], *notes)
        if is_unusual[number] and status == "ok":
            notes = (*notes, "unlike the training signals, so it was fitted without their population")
        if beyond[number]:
            status, notes = "out_of_range" if status == "ok" else status, (*notes, beyond[number])
        return Signal(status, signal.rms_misfit, {name: found[name] for name in names}, notes)

    return Lazy(len(signals), make)


def _signals(fit: Attempt, rows: np.ndarray, ranges: Mapping[str, np.ndarray]) -> Sequence[Signal]:
    diagnosis, heads = fit.diagnosis, fit.refined.experiment.heads
    values = fit.refined.optimum.unknowns[rows, : len(heads)].copy()
    for k, row in enumerate(rows):
        for name in diagnosis.undetermined[row]:
            values[k, heads.layout.slices[name]] = np.nan
    covariance = diagnosis.covariance[rows, : len(heads), : len(heads)]
    coefficients = describe(heads, values, covariance, diagnosis.reach[rows], ranges)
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
