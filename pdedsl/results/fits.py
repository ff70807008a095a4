"""From an experiment to a result: each signal's coefficients and its status."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pdedsl.estimate.answers import Answer, by_fit
from pdedsl.estimate.declared_grid import NOTES
from pdedsl.estimate.driver import Driver
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import argument_ranges
from pdedsl.estimate.optimise.refinement import Fit
from pdedsl.estimate.verdict.notes import noise_in_words
from pdedsl.estimate.verdict.status import Verdict, judge
from pdedsl.language.family import Family
from pdedsl.results.coefficients import correlations, describe, in_terms_of, shared_names
from pdedsl.results.derived import derive
from pdedsl.results.forecasts import Forecaster, check_horizon
from pdedsl.results.horizon import Horizon
from pdedsl.results.lazy import Lazy, chained
from pdedsl.results.maps import map_functions
from pdedsl.results.values import Constant, Function, Result, Signal
from pdedsl.solve.backends.threads import in_order

_BATCH_SAMPLES = 2**19
_WORST_LAST = ("ok", "approximate", "unidentifiable", "misfit", "not_converged", "blew_up")


@dataclass(frozen=True)
class Knowledge:
    """What training adds to a fit."""

    driver: Driver = Driver()
    # What is reported for every signal: shared unknowns, and those that are undetermined.
    settled: Mapping[str, Constant | Function] = field(default_factory=dict)
    # Says for each signal how it is unlike the training data, or "".
    novelty: Callable[[Experiment], list[str]] | None = None
    undetermined: tuple[str, ...] = ()


UNTRAINED = Knowledge()


def batches(experiment: Experiment) -> list[slice]:
    """Signals that share an unknown go together, and others a batch of one run at a time."""
    together = any(unknown.shared and unknown.name not in experiment.fixed for unknown in experiment.family.unknowns)
    samples = len(experiment.data.frame) * len(experiment.data.values)
    if together:
        return [slice(len(experiment))]
    firsts, runs = np.arange(0, len(experiment), max(1, _BATCH_SAMPLES // samples)), experiment.data.runs
    firsts = firsts if runs is None else np.union1d(firsts, 1 + np.flatnonzero(np.diff(runs)))
    return list(map(slice, firsts, [*firsts[1:], len(experiment)]))


def fit_experiment(
    experiment: Experiment,
    horizon: Horizon,
    knowledge: Knowledge = UNTRAINED,
    progress: Callable[[int], None] = lambda done: None,
) -> Result:
    in_time = check_horizon(experiment, horizon)

    def fit_batch(batch: slice) -> tuple[Forecaster, Sequence[Signal], str | None]:
        part = experiment.select(batch)
        part = part.runs[0].alone if len(part.runs) == 1 else part
        answers, origin = knowledge.driver.run(part)
        ranges = _without_outliers(argument_ranges(part.family, part.data), answers)
        signals, verdicts = _signals(answers, ranges, knowledge.settled)
        forecaster = Forecaster(part, answers, verdicts)
        novelties = knowledge.novelty(part) if knowledge.novelty else [""] * len(part)
        ahead = replace(horizon, boundary_from=horizon.boundary_from and horizon.boundary_from.select_signals(batch))
        beyond = [in_time] * len(part) if in_time else forecaster.unseen_states(ahead, ranges)
        is_unusual = [bool(knowledge.driver.population and not a.fit.posterior.prior.population) for a in answers]
        for fit in verdicts:
            fit.posterior.forget()
        return (
            forecaster,
            _judged(signals, novelties, beyond, is_unusual, part.family, knowledge),
            origin and NOTES[origin],
        )

    answers, verdicts, parts, notes = list[Answer](), dict[Fit, Verdict](), [], dict.fromkeys(experiment.notes)
    for forecaster, signals, note in in_order(fit_batch, batches(experiment)):
        answers += forecaster.answers
        verdicts |= forecaster.verdicts
        notes |= {note: None} if note else {}
        parts.append(signals)
        progress(len(signals))
    whole = Forecaster(experiment, answers, verdicts)
    forecast, shared = partial(whole.dataset, horizon), shared_names(experiment.family)
    return Result(chained(parts), forecast, tuple(notes), shared=shared, fits=whole)


def _without_outliers(ranges: Mapping[str, np.ndarray], answers: list[Answer]) -> dict[str, np.ndarray]:
    """A field never visited what only an outlier reads."""
    ranges = {name: np.array(span) for name, span in ranges.items()}
    for number, (fit, row, *_) in enumerate(answers if ranges else ()):
        for channel, name in enumerate(fit.experiment.channels):
            noise = fit.posterior.noises.get((row, channel))
            if name in ranges and noise and len(noise.outliers) and fit.windows is None:
                kept = fit.experiment.values[row, channel, np.setdiff1d(noise.samples, noise.outliers)]
                ranges[name][number] = kept.min(), kept.max()
    return ranges


def _signals(
    answers: list[Answer], ranges: Mapping[str, np.ndarray], settled: Mapping[str, Constant | Function]
) -> tuple[Sequence[Signal], dict[Fit, Verdict]]:
    others = [(k, other) for k, answer in enumerate(answers) for other in (*answer.rivals, answer.on_grid) if other]
    owners = np.array([*range(len(answers)), *(k for k, _ in others)])
    groups = by_fit([*answers, *(other for _, other in others)])
    verdicts = {fit: judge(fit, rows) for fit, (_, rows) in groups.items()}
    found = chained(
        [
            _described(
                fit, verdicts[fit], rows, {name: span[owners[numbers]] for name, span in ranges.items()}, settled
            )
            for fit, (numbers, rows) in groups.items()
        ]
    )
    places, beside = np.concatenate([numbers for numbers, _ in groups.values()]).argsort(), dict[int, list[int]]()
    for number, (owner, _) in enumerate(others, len(answers)):
        beside.setdefault(owner, []).append(places[number])
    rivals = {owner: len(answers[owner].rivals) for owner in beside}

    def make(number: int) -> Signal:
        signal = found[places[number]]
        if number not in beside:
            return signal
        also = [found[place] for place in beside[number]]
        return _holding(_with_rivals(signal, also[: rivals[number]]), also[rivals[number] :])

    return Lazy(len(answers), make), verdicts


def _described(
    fit: Fit,
    verdict: Verdict,
    rows: np.ndarray,
    ranges: Mapping[str, np.ndarray],
    settled: Mapping[str, Constant | Function],
) -> Sequence[Signal]:
    heads = fit.experiment.heads
    values, intervals = fit.optimum.unknowns[rows, : len(heads)], verdict.intervals[rows]
    for k, row in enumerate(rows):
        for name in verdict.undetermined[row]:
            values[k, heads.layout.slices[name]] = intervals[k, heads.layout.slices[name]] = np.nan
    covariance, is_logged = verdict.covariance[rows, : len(heads), : len(heads)], fit.posterior.prior.is_logged[rows]
    coefficients = describe(heads, values, covariance, verdict.quantile[rows], ranges, intervals, is_logged)
    derived = derive(fit, verdict, rows, settled)
    correlation = correlations(heads, values, covariance)
    counts = np.count_nonzero(fit.posterior.weight, axis=2)
    misfits, noise = np.sqrt((fit.rms**2 * counts).sum(axis=1) / counts.sum(axis=1).clip(1)), noise_in_words(fit)
    if fit.windows is not None:
        worst = max(range(len(fit.windows)), key=lambda row: _WORST_LAST.index(verdict.status[row]))
        note = (
            "small errors grow fast in this system, as in chaos, "
            f"so it was fitted on {len(fit.windows)} windows, each with its own start"
        )
        rms, notes = float(np.sqrt(np.mean(misfits**2))), (note, *verdict.notes[worst])
        return [
            Signal(
                verdict.status[worst],
                rms,
                coefficients[0],
                notes,
                noise=noise(worst),
                derived=derived[0],
                correlation=correlation[0],
            )
        ]
    maps = [map_functions(fit, verdict, row) for row in rows.tolist()] if fit.experiment.mapped else None
    statuses, notes_of = [verdict.status[row] for row in rows], [tuple(verdict.notes[row]) for row in rows]
    return Lazy(
        len(rows),
        lambda k: Signal(
            statuses[k],
            float(misfits[rows[k]]),
            coefficients[k] | maps[k] if maps else coefficients[k],
            notes_of[k],
            noise=noise(rows[k]),
            derived=derived[k],
            correlation=correlation[k],
        ),
    )


def _constants(signal: Signal) -> dict[str, Constant]:
    found = signal.coefficients.items()
    return {name: entry for name, entry in found if isinstance(entry, Constant) and not math.isnan(entry.value)}


def _holding(signal: Signal, others: list[Signal]) -> Signal:
    """With intervals that hold those of the others too."""
    coefficients = dict(signal.coefficients)
    for name, own in _constants(signal).items():
        ends = np.array([own.interval, *(_constants(other).get(name, own).interval for other in others)])
        coefficients[name] = Constant(own.value, (float(ends.min()), float(ends.max())))
    derived = dict(signal.derived)
    for name, own in signal.derived.items():
        ends = np.array([own.interval, *(other.derived[name].interval for other in others)])
        derived[name] = Constant(own.value, (float(ends.min()), float(ends.max())))
    return replace(signal, coefficients=coefficients, derived=derived)


def _with_rivals(signal: Signal, rivals: list[Signal]) -> Signal:
    """Minima are distinct where the intervals of some constant do not overlap."""
    distinct = [signal]
    for rival in rivals:
        if all(_are_apart(_constants(known), _constants(rival)) for known in distinct):
            distinct.append(rival)
    if len(distinct) == 1 or signal.status not in ("ok", "approximate", "unidentifiable"):
        return signal
    alternatives = tuple({name: entry.value for name, entry in _constants(rival).items()} for rival in distinct[1:])
    texts = [", ".join(f"{name} = {value:.4g}" for name, value in values.items()) for values in alternatives]
    held = _holding(signal, distinct[1:])
    coefficients = {name: c.undetermined() if isinstance(c, Function) else c for name, c in held.coefficients.items()}
    notes = (*signal.notes, f"the data fit as well with {', or with '.join(texts)}; bounds can rule an answer out")
    return replace(held, status="unidentifiable", coefficients=coefficients, notes=notes, alternatives=alternatives)


def _are_apart(first: Mapping[str, Constant], second: Mapping[str, Constant]) -> bool:
    pairs = [(first[name].interval, second[name].interval) for name in first if name in second]
    return any(one[1] < other[0] or other[1] < one[0] for one, other in pairs)


def _judged(
    signals: Sequence[Signal],
    novelties: list[str],
    beyond: list[str],
    is_unusual: list[bool],
    family: Family,
    knowledge: Knowledge,
) -> Sequence[Signal]:
    """With what training settled, and `out_of_range` where the data or the forecast call for it."""

    def make(number: int) -> Signal:
        signal = signals[number]
        status, notes, found = signal.status, signal.notes, {**signal.coefficients, **knowledge.settled}
        if knowledge.undetermined:
            note = f"the training signals did not determine {', '.join(knowledge.undetermined)}"
            status, notes = "unidentifiable" if status in ("ok", "approximate") else status, (*notes, note)
        if novelties[number] and status in ("approximate", "misfit", "not_converged", "blew_up"):
            status, notes = "out_of_range", (novelties[number], *notes)
        if is_unusual[number] and status == "ok":
            notes = (*notes, "unlike the training signals, so it was fitted without their population")
        if beyond[number]:
            status, notes = "out_of_range" if status in ("ok", "approximate") else status, (*notes, beyond[number])
        return in_terms_of(family, replace(signal, status=status, coefficients=found, notes=notes))

    return Lazy(len(signals), make)
