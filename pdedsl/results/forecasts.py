"""The forecast of signals that were fitted in several ways, and whether it stays within what is known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pdedsl.errors import InputError
from pdedsl.estimate.answers import Answer, by_fit
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import visited
from pdedsl.estimate.optimise.refinement import Fit
from pdedsl.estimate.verdict.status import Verdict
from pdedsl.results.horizon import Horizon, at_samples
from pdedsl.results.maps import with_draws

# A function of a field may be carried this share of its known range past either end.
MARGIN = 0.25


def check_horizon(experiment: Experiment, horizon: Horizon) -> str:
    """Refuses a forecast past an input, and says so if it passes the end of an unknown function of time."""
    if experiment.runs:
        notes = [
            check_horizon(run.alone, replace(horizon, times=horizon.times[_own_frames(run.alone, horizon)]))
            for run in experiment.runs
        ]
        return next(filter(None, notes), "")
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
        if "t" in given.dims and passes(-np.inf, float(given["t"][-1])):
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


def _own_frames(run: Experiment, horizon: Horizon) -> slice:
    """Those that a run's forecast covers."""
    first, last = run.system.direction * run.sampling.times[[0, -1]]
    whole = horizon.boundary_from
    last = run.system.direction * np.inf if horizon.is_ahead or (whole and whole.runs is None) else last
    if whole and whole.runs is not None and whole.labels is not None and run.data.labels is not None:
        own = whole.select_signals(np.isin(whole.labels, run.data.labels))
        last = own.times[own.frame[own.is_read()]][-1 if run.system.direction > 0 else 0]
    return slice(
        np.searchsorted(horizon.times, min(first, last)), np.searchsorted(horizon.times, max(first, last), "right")
    )


@dataclass(frozen=True)
class Forecaster:
    experiment: Experiment
    answers: list[Answer]
    verdicts: Mapping[Fit, Verdict]

    def of_signal(self, number: int) -> Forecaster:
        """With its own samples alone."""
        alone = self.experiment.select(np.array([number]))
        return Forecaster(alone.runs[0].alone if alone.runs else alone, [self.answers[number]], self.verdicts)

    def at_samples(self, name: str) -> np.ndarray:
        """The first signal's fit of one quantity, at each of the data's samples."""
        data, answer = self.experiment.data, self.answers[0]
        fit, own = answer.fit, answer.fit.experiment
        if fit.windows is not None or own.system.direction < 0:
            return at_samples(self.dataset(Horizon.covering(data), intervals=False), data, name)[0]
        parts = [k for k, channel in enumerate(own.channels) if channel.partition(".")[0] == name]
        values = fit.predicted[answer.row, parts]
        values = values[:, own.data.select_signals(np.array([answer.row])).is_read()] if own.runs else values
        return values[0] + 1j * values[1] if len(parts) == 2 else values[0]

    def unseen_states(self, horizon: Horizon, ranges: Mapping[str, np.ndarray]) -> list[str]:
        """For each signal, a note if its forecast takes a field where an unknown function of it was never seen."""
        notes, data, unknowns = [""] * len(self.answers), self.experiment.data, self.experiment.family.unknowns
        uses = [(u, k, name) for u in unknowns for k, name in enumerate(u.arguments) if name in data.values]
        if not uses or np.ptp(horizon.times) <= 1.001 * np.ptp(data.times):
            return notes
        some = np.unique(np.linspace(0, len(horizon.times) - 1, 12).astype(int))
        ahead = self.dataset(replace(horizon, times=horizon.times[some]), intervals=False)
        for unknown, place, name in uses:
            reached, knots = ahead[name].values.reshape(len(notes), -1), self.experiment.knots[unknown.name][place]
            pooled = np.array([unknown.shared or bool(a.fit.posterior.prior.population) for a in self.answers])
            low, high = np.where(pooled[:, None], [knots.low, knots.high], ranges[name]).T
            least, most = np.fmin.reduce(reached, axis=1), np.fmax.reduce(reached, axis=1)
            for k in np.flatnonzero(np.maximum(low - least, most - high) > MARGIN * (high - low)):
                notes[k] = (
                    f"{unknown.name} is known only for {name} from {low[k]:.3g} to {high[k]:.3g}; "
                    f"the forecast spans {least[k]:.3g} to {most[k]:.3g}, and extrapolates it"
                )
        return notes

    def dataset(self, horizon: Horizon, intervals: bool) -> xr.Dataset:
        experiment = self.experiment
        if not experiment.runs:
            return horizon.dataset(experiment.family, experiment.data, *self._arrays(horizon, intervals))
        shape = (len(experiment), len(experiment.system.recorded), len(horizon.times), len(horizon.points))
        values, widths = np.full((2, *shape), np.nan)
        for run in experiment.runs:
            frames, whole = _own_frames(run.alone, horizon), horizon.boundary_from
            own = replace(
                horizon,
                times=horizon.times[frames],
                boundary_from=whole and whole.select_signals(run.rows).of_one_run(),
            )
            if len(own.times):
                found = replace(self, answers=[self.answers[row] for row in run.rows])._arrays(own, intervals)
                values[run.rows, :, frames], widths[run.rows, :, frames] = found
        return horizon.dataset(experiment.family, experiment.data, values, widths if intervals else None)

    def _arrays(self, horizon: Horizon, intervals: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The values and the half-widths of their band, as (signal, recorded array, frame, point)."""
        experiment, direction = self.experiment, self.experiment.system.direction
        times = direction * horizon.times[::direction]
        values = np.full((len(self.answers), len(experiment.system.recorded), len(times), len(horizon.points)), np.nan)
        widths = values.copy() if intervals else None
        for fit, (numbers, rows) in by_fit(self.answers).items():
            verdict, forward = self.verdicts[fit], fit.posterior.forward
            for sources, frames, shift in _stretches(fit, rows, times):
                is_solved = np.isfinite(fit.misfit[sources])
                targets, sources = numbers[is_solved], sources[is_solved]
                if not len(sources) or not len(times[frames]):
                    continue
                if experiment.family.has_measured_boundary and horizon.boundary_from is not None:
                    forward = forward.with_boundary(horizon.boundary_from.select_signals(targets), sources)
                covariance, unknowns = verdict.covariance[sources] if intervals else None, fit.optimum.unknowns[sources]
                own = forward
                if fit.maps and covariance is not None:
                    own, unknowns, covariance = with_draws(fit, forward, sources, covariance)
                found, errors = own.forecast(unknowns, sources, times[frames] - shift, horizon.points, covariance)
                values[targets, :, frames] = found
                if widths is not None and errors is not None:
                    widths[targets, :, frames] = verdict.quantile[sources, None, None, None] * errors
        widths = None if widths is None else widths[:, :, ::direction]
        return values[:, :, ::direction], widths


def _stretches(fit: Fit, rows: np.ndarray, times: np.ndarray) -> list[tuple[np.ndarray, slice, float]]:
    """The rows that give each run of frames, and how much later than the fit's own start that run begins."""
    if fit.windows is None:
        return [(rows, slice(None), 0.0)]
    edges = [0, *np.searchsorted(times, fit.windows[1:] - 1e-9 * np.ptp(times)), len(times)]
    shifts = (fit.windows - fit.windows[0]) * (not fit.experiment.runs)
    return [(np.array([k]), slice(*edges[k : k + 2]), shift) for k, shift in enumerate(shifts)]
