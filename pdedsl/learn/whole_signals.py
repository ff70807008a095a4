"""Whole signals, fitted together through the solver, give the shared unknowns and how the others vary."""

from __future__ import annotations

from dataclasses import astuple, replace

import numpy as np

from pdedsl.data.stream import Stream, part_ranges
from pdedsl.errors import PdedslError
from pdedsl.estimate.driver import Driver
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import KNOT_COUNTS, choose_knots, visited
from pdedsl.estimate.model.leeway import Leeway
from pdedsl.estimate.optimise.refinement import Fit
from pdedsl.estimate.verdict.status import FAILURES, Verdict, judge
from pdedsl.estimate.verdict.uncertainty import strain_of
from pdedsl.language.family import Family
from pdedsl.learn.distributed import ProcessGroup
from pdedsl.learn.population import learn_population
from pdedsl.learn.store import Model
from pdedsl.progress import bar, log
from pdedsl.solve.backends.threads import in_order

# Samples times unknowns that the fits through the solver may take, and the samples of one signal in them.
_SOLVER_BUDGET = 2.5e7
_SAMPLES_PER_SIGNAL = 40_000


def fit_whole_signals(family: Family, stream: Stream, seed: int, processes: ProcessGroup) -> Model:
    """A model with no network yet. All processes search their share, and the first one fits."""
    with bar("fitting whole signals", None):
        ranges, extremes = _extremes(family, stream, processes)

        def make() -> bytes:
            return _as_model(family, _fit_some(family, stream, extremes, seed), ranges).to_bytes()

        return Model.from_bytes(family, processes.from_leader(make))


def _extremes(family: Family, stream: Stream, processes: ProcessGroup) -> tuple[dict[str, list[float]], list[int]]:
    """Each field's range, and the signals that reach its ends if a function takes that field."""
    names = list(stream.head.values)

    def search(rows: range) -> np.ndarray:
        """(field, end, 2): how far out it lies, and the signal."""
        data = stream.read(rows)
        reach = np.nan_to_num([visited(family, data, name) * [-1, 1] for name in names], nan=-np.inf)
        return np.stack([reach.max(axis=1), rows.start + reach.argmax(axis=1)], axis=-1)

    def furthest(found: np.ndarray) -> np.ndarray:
        return np.take_along_axis(found, found[..., :1].argmax(axis=0)[None], axis=0)[0]

    size, own = stream.values_per_signal, processes.share(stream.signals, 0)[0]
    batches = [own[batch.start : batch.stop] for batch in part_ranges(len(own), size)]
    found = dict(
        zip(names, furthest(processes.gather(furthest(np.array(list(in_order(search, batches)))))), strict=True)
    )
    arguments = sorted({argument for unknown in family.unknowns for argument in unknown.arguments} & set(names))
    ranges = {name: [-ends[0, 0], ends[1, 0]] for name, ends in found.items()}
    return ranges, [int(signal) for name in arguments for signal in found[name][:, 1]]


def _fit_some(family: Family, stream: Stream, extremes: list[int], seed: int) -> Fit:
    """As many signals as the budget allows, the extreme ones among them."""
    samples = len(stream.head.frame) * len(stream.head.values)
    stride = int(np.clip(samples // _SAMPLES_PER_SIGNAL, 1, max(1, len(stream.head.times) // 20)))
    outputs = sum(KNOT_COUNTS[len(u.arguments)] ** len(u.arguments) if u.arguments else 1 for u in family.unknowns)
    count = int(np.clip(_SOLVER_BUDGET // (samples * (outputs + 12) * (1 if family.time.step else 4)), 8, 512))
    order = dict.fromkeys([*extremes, *np.random.default_rng(seed).permutation(stream.signals)[:count].tolist()])
    chosen = stream.load(np.sort(list(order)[:count])).without_empty()
    experiment = Experiment(family, chosen.select_samples(chosen.frame % stride == 0), choose_knots(family, chosen))
    return Driver(together=True).run(experiment)[0][0].fit


def _as_model(family: Family, fit: Fit, ranges: dict[str, list[float]]) -> Model:
    knots, heads, verdict = fit.experiment.knots, fit.experiment.heads, judge(fit)
    usable = np.flatnonzero([status not in FAILURES for status in verdict.status])
    if not len(usable):
        raise PdedslError(f"no training signal could be fitted: {'; '.join(verdict.notes[0])}")
    if (misfits := verdict.status.count("misfit")) > len(usable) / 2:
        log.warning(
            "the equation does not explain %d of the %d training signals that were checked", misfits, len(usable)
        )
    values, arrays = fit.optimum.unknowns[usable, : len(heads)], {}
    for unknown in (unknown for unknown in heads.unknowns if unknown.shared):
        part = heads.layout.slices[unknown.name]
        arrays[f"shared/{unknown.name}"] = values[0, part]
        arrays[f"covariance/{unknown.name}"] = verdict.covariance[usable[0], part, part]
    everywhere = set.intersection(*(verdict.undetermined[k] for k in usable))
    settings = {
        "knots": {name: [astuple(along) for along in entry] for name, entry in knots.items()},
        "ranges": ranges,
        "noise": float(np.median(fit.rms[usable])),
        # With a shared unknown go all that trade off with it, though a fit that holds it fixed cannot see that.
        "undetermined": sorted(everywhere) if any(f"shared/{name}" in arrays for name in everywhere) else [],
    }
    own = np.flatnonzero(~heads.shared)
    if heads.shared.any():
        arrays |= {f"leeway/{name}": array for name, array in vars(_leeway(fit, verdict, usable)).items()}
    if len(own) and len(usable) >= 4:
        own_heads = replace(heads, unknowns=tuple(unknown for unknown in heads.unknowns if not unknown.shared))
        matrix, gradient = fit.equations_of_heads(usable)
        # The errors of the solver and of the equation make a signal's own values less certain than its noise does.
        doubt = 1 + strain_of(fit, usable).max(axis=1, keepdims=True)
        matrix, gradient = matrix[:, own[:, None], own] / doubt[..., None], gradient[:, own] / doubt
        arrays["mean"], arrays["factor"] = learn_population(own_heads, values[:, own], matrix, gradient)
    return Model(family, "default", settings, arrays)


def _leeway(fit: Fit, verdict: Verdict, which: np.ndarray) -> Leeway:
    heads = fit.experiment.heads
    block = (which, ..., slice(len(heads)), slice(len(heads)))
    scale = fit.posterior.counts[which].sum(axis=1, keepdims=True) * fit.experiment.spread[which] ** 2
    change = np.einsum("skij,sk->ij", fit.optimum.normal.matrix[block], 1 / scale) / len(which)
    return Leeway.of(verdict.covariance[block].mean(axis=0), change, heads.shared)
