"""Gives each fitted signal the weights of the noise that its residuals show."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl import progress
from pdedsl.estimate.model.arrangement import Arrangement
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.measurements import CLEAN, SOLVER_LEVEL
from pdedsl.estimate.noise.findings import Noise, findings
from pdedsl.estimate.noise.likelihood import FEW_SAMPLES, Channel
from pdedsl.estimate.noise.rounding import rounded_noise
from pdedsl.estimate.noise.screening import chances, neighbour_correlation
from pdedsl.estimate.noise.selection import FALSE_ALARM, select
from pdedsl.estimate.noise.stated import at_the_fit, pooled
from pdedsl.estimate.normal import eliminate
from pdedsl.estimate.optimise.gauss_newton import Optimum
from pdedsl.estimate.optimise.posterior import Posterior

# With fewer degrees of freedom, residuals tell nothing of their kind.
_LEAST_FREEDOM = 3


def reweigh(
    posterior: Posterior, optimum: Optimum, rows: np.ndarray, weight: np.ndarray, grid_error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`weight` is what the samples have before their noise is known, and `grid_error` a share of the data's spread.

    Says which rows' weights changed, and for (row, channel) how large a pattern is left that solvers may have made.
    """
    experiment, unknowns = posterior.experiment, optimum.unknowns[rows]
    values, predicted = experiment.values[rows], posterior.predictions(unknowns, rows)
    is_uneven, has_moved = np.zeros((2, *weight.shape[:2]), bool)
    for k, channel in np.argwhere(_has_own_deviations(experiment, rows)).tolist():
        moved = at_the_fit(weight[k, channel], values[k, channel], predicted[k, channel])
        has_moved[k, channel] = (moved != weight[k, channel]).any()
        is_uneven[k, channel], weight[k, channel] = not has_moved[k, channel], moved
    # Maps take up part of the noise. What a draw from their posterior leaves is like the whole of it.
    unseen = np.array([posterior.unseen[row] for row in rows.tolist()]) if posterior.unseen else 0.0
    residuals = screened = posterior.levelled(values - predicted - unseen, rows)
    if any(block.is_held and block.prior == "readings" for _, block in posterior.prior.blocks):
        # What the noise of a measured start does to the fit is no pattern.
        data, belief = optimum.normal[rows].weighed(posterior.variance[rows]), posterior.prior.equations(unknowns, rows)
        step = posterior.prior.sharing.step(data[0] + belief[0], data[1] + belief[1])
        screened = residuals - np.einsum(
            "skim,si->skm", posterior.levelled(posterior.jacobians(unknowns, rows), rows), step
        )
    excused = np.maximum(SOLVER_LEVEL, 3 * grid_error)[:, None] * experiment.spread[rows]
    counts, weighted = np.count_nonzero(weight, axis=2), screened * weight
    rms = np.sqrt(np.einsum("skm,skm->sk", weighted, weighted) / counts.clip(1))
    fitted, pattern = posterior.counts[rows] - optimum.freedom[rows] - posterior.absorbed[rows], np.zeros(rms.shape)
    is_suspect, floors = np.zeros(rms.shape, bool), excused / 3
    # Among many signals some would fail a test by chance, and each one that does costs as much as a hundred fits.
    alarm = FALSE_ALARM / max(1, len(experiment) / 10)
    # Clean signals have no noise to name: what is smooth in their residual is the equation's error, and that is all.
    is_clean_batch = experiment.is_clean and alarm < FALSE_ALARM
    for channel in range(rms.shape[1]):
        if len(some := np.flatnonzero((rms[:, channel] <= excused[:, channel]) | is_clean_batch)):
            placed = experiment.arrangement.place(weighted[some, channel])
            correlation, error = neighbour_correlation(placed, experiment.arrangement.axes)
            pattern[some, channel] = rms[some, channel] * np.sqrt(np.where(correlation > 3 * error, correlation, 0))
        # Where the data span decades, real noise may be that small. Unlike a solver's error, it is rough.
        is_slight = (rms[:, channel] <= excused[:, channel]) & (pattern[:, channel] == 0) & (not experiment.is_clean)
        floors[is_slight, channel] = (np.maximum(CLEAN, grid_error) * experiment.spread[rows, channel])[is_slight]
        is_smooth = pattern[:, channel] ** 2 > rms[:, channel] ** 2 / 2
        pattern[~is_smooth & (rms[:, channel] > excused[:, channel]), channel] = 0
        if len(some := np.flatnonzero((rms[:, channel] > 3 * floors[:, channel]) & ~is_smooth)):
            own, present = (some, channel), weight[some, channel] > 0
            found = chances(experiment.arrangement, weighted[own], predicted[own] * present, counts[own], fitted[own])
            is_suspect[own] = (np.min(list(found.values()), axis=0) < alarm) | (counts[own] <= FEW_SAMPLES)
            if is_uneven[own].any():
                by_weight = chances(experiment.arrangement, weighted[own], weight[own], counts[own], fitted[own])
                is_suspect[own] |= is_uneven[own] & (by_weight["level"] < alarm)
            # Among the samples of other runs or quantities, a channel's own are no neighbours.
            is_suspect[own] |= bool(experiment.parts) & (counts[own] < weight.shape[2])
            is_suspect[own] |= experiment.is_tied[rows[some], channel].any(axis=1)
            is_suspect[own] &= ~is_slight[some] | (found["level"] < alarm) | (counts[own] <= FEW_SAMPLES)
    is_suspect &= counts - fitted >= _LEAST_FREEDOM

    noises = dict[tuple[int, int], Noise]()
    from_others = _from_others(posterior, optimum, rows) if is_suspect.any() else ()
    for k, channel in np.argwhere(is_suspect).tolist():
        progress.stage("choosing the noise model")
        key, floor = (int(rows[k]), channel), floors[k, channel]
        if noise := _noise_of(
            posterior,
            optimum,
            key,
            weight[k, channel],
            residuals[k, channel],
            floor,
            [a[k] for a in from_others],
            is_uneven[k, channel],
        ):
            noises[key] = noise
    is_changed = np.isin(rows, [row for row, _ in (*noises, *posterior.noises)])
    tolerance = np.where(has_moved | bool(experiment.data.shares), 0.01, 0.5)[..., None]
    is_changed |= (abs(weight - posterior.weight[rows]) > tolerance * weight).any(axis=(1, 2))
    if is_changed.any():
        posterior.reweigh(rows[is_changed], weight[is_changed], noises)
    return is_changed, pattern


def _has_own_deviations(experiment: Experiment, rows: np.ndarray) -> np.ndarray:
    """(row, channel): whether they are stated sample by sample, and differ."""
    is_stated = np.isfinite(experiment.stated[rows]) & [
        name not in experiment.data.shares for name in experiment.channels
    ]
    if not is_stated.any():
        return is_stated
    weight = experiment.weight[rows]
    return is_stated & ((weight > 0) & (weight < weight.max(axis=2, keepdims=True))).any(axis=2)


def _from_others(posterior: Posterior, optimum: Optimum, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each row: the normal equations of the rest of its group, in the unknowns that they share with it."""
    sharing, data = posterior.prior.sharing, optimum.normal[rows].weighed(posterior.variance[rows])
    matrix, gradient = np.zeros(data[0].shape), np.zeros(data[1].shape)
    if sharing.members > 1:
        belief, shared = posterior.prior.equations(optimum.unknowns[rows], rows), np.flatnonzero(sharing.shared)
        own = eliminate(data[0] + belief[0], data[1] + belief[1], sharing.shared)
        groups = [array.reshape(-1, sharing.members, *array.shape[1:]) for array in own]
        rest = [(group.sum(axis=1, keepdims=True) - group).reshape(len(rows), *group.shape[2:]) for group in groups]
        matrix[:, shared[:, None], shared], gradient[:, shared] = rest
    return matrix, gradient


def _noise_of(
    posterior: Posterior,
    optimum: Optimum,
    key: tuple[int, int],
    weight: np.ndarray,
    residuals: np.ndarray,
    floor: float,
    from_others: list[np.ndarray],
    is_uneven: bool,
) -> Noise | None:
    """None if it is white."""
    experiment, (row, channel), samples = posterior.experiment, key, np.flatnonzero(weight)
    rows, others = np.array([row]), posterior.variance[[row]]
    others[0, channel] = np.inf
    data, belief = optimum.normal[rows].weighed(others), posterior.prior.equations(optimum.unknowns[rows], rows)
    jacobian = posterior.levelled(posterior.jacobians(optimum.unknowns[rows], rows), rows)[0, channel]
    # A value that lies against its bound cannot help the fit.
    is_free = ~optimum.at_bounds(posterior.prior, rows)[0]
    arrangement = experiment.arrangement
    if len(samples) < len(weight):
        places = (experiment.frame[samples], experiment.point[samples])
        arrangement = Arrangement.of(experiment.lattice_times, experiment.data.points, *places)
    linear = Channel(
        arrangement,
        experiment.values[row, channel, samples],
        weight[samples],
        residuals[samples],
        np.nan_to_num(jacobian[:, samples]) * is_free[:, None],
        (data[0] + belief[0] + from_others[0])[0] * np.outer(is_free, is_free),
        (data[1] + belief[1] + from_others[1])[0] * is_free,
        floor,
        (experiment.sensor_offsets, channel in experiment.floating),
        bool(np.isfinite(experiment.stated[key])),
    )
    if rounded := rounded_noise(linear, samples):
        return rounded
    before, constants, doubt = posterior.noises.get(key), list(experiment.heads.constants.values()), None
    if is_uneven:
        linear, doubt = pooled(linear, constants)
    solved = select(linear, before.model if before and np.array_equal(before.samples, samples) else None)
    if not (solved.model.kinds or linear.is_short or is_uneven):
        return None
    noise = findings(solved, samples, constants, bool(posterior.prior.functions))
    if solved.model.kinds:
        return noise
    noise = replace(noise, excess=doubt) if is_uneven else noise
    return noise if noise.excess is not None or (linear.weight != weight[samples]).any() else None
