"""Lets the evidence choose the noise level, and each latent function's prior: how smooth, and whether it jumps."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from pdedsl.estimate.model.blocks import Block
from pdedsl.estimate.noise.pooling import moderated
from pdedsl.estimate.normal import diagonal, eliminate, outer
from pdedsl.estimate.optimise.evidence import Choice, Evidence
from pdedsl.estimate.optimise.gauss_newton import Objective, Optimum
from pdedsl.estimate.optimise.priors import VAGUE, Prior, function_modes

# No mode's amplitude is expected to pass this many times the function's own size.
_LARGEST = 3.0
# What an input's noise may be, as shares of the variance that its samples show.
_INPUT_NOISE = np.array([1e-8, 1 / 16, 1 / 4, 1.0])
# A function's form changes only for odds of e to 1, so that it cannot swing between two.
_LOYALTY = 2.0
_NOTICEABLE = 0.1
# Jumps are looked for from this many weights on. Fewer cannot tell one from a bend.
_FEWEST_FOR_JUMPS = 24


def maximise_evidence(objective: Objective, optimum: Optimum, rows: np.ndarray) -> np.ndarray:
    """Sets the variance and the prior of these rows. Gives (row, unknown): for each mode of a function, in order of
    roughness, the share of its prior variance that the data take away.
    """
    prior, determined = objective.prior, np.zeros((len(rows), optimum.unknowns.shape[1]))
    objective.variance[rows] = _noise_variance(objective, optimum, rows)
    for part, counts in prior.functions:
        determined[:, part] = _choose_function(
            prior, part, counts, _data(objective, optimum, rows), optimum.unknowns[rows], rows
        )
    for part, block in prior.blocks:
        is_chosen = (
            _follows_noise(prior, optimum, rows, block) if block.prior == "flat" else block.prior in ("smooth", "input")
        )
        is_chosen = is_chosen & block.belongs_to(rows)
        if len(own := rows[is_chosen]):
            determined[is_chosen, part] = _choose_block(
                prior, part, block, _data(objective, optimum, own), optimum.unknowns[own], own
            )
    if len(own := rows[prior.sharing.any(determined.any(axis=1))]):
        objective.variance[own] = _noise_variance(objective, optimum, own)
    for part, block in prior.blocks:
        if block.channel is not None:
            own = rows[block.belongs_to(rows)]
            precision = np.eye(len(block)) / (objective.variance[own, block.channel, None, None] * block.per_noise**2)
            prior.choose(part, own, precision, precision, np.zeros(len(own), bool))
    return determined


def _data(objective: Objective, optimum: Optimum, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return optimum.normal[rows].weighed(objective.variance[rows])


def _follows_noise(prior: Prior, optimum: Optimum, rows: np.ndarray, block: Block) -> np.ndarray:
    """Whether modes without a prior would cost a constant a noticeable share of its precision.

    Each follows the noise in a way that depends on the constants, and so adds about the square of their relative error.
    """
    places = np.flatnonzero(prior.heads.is_scale & ~prior.heads.in_function)
    is_weak = len(block) * optimum.variances[rows][:, places] > _NOTICEABLE * optimum.unknowns[rows][:, places] ** 2
    return prior.sharing.any(is_weak.any(axis=1))


def _noise_variance(objective: Objective, optimum: Optimum, rows: np.ndarray) -> np.ndarray:
    """What the linearised fit leaves, over its degrees of freedom."""
    normal, counts, prior = optimum.normal[rows], objective.counts[rows], objective.prior
    variance = objective.variance[rows]
    data, belief = normal.weighed(variance), prior.equations(optimum.unknowns[rows], rows)
    matrix, gradient, at_bounds = data[0] + belief[0], data[1] + belief[1], optimum.at_bounds(prior, rows)
    step, covariance = prior.sharing.solve(matrix, gradient)
    if at_bounds.any():
        step = prior.sharing.step(matrix, gradient, at_bounds)
    fitted = np.einsum("sij,skij->sk", covariance, normal.matrix) / variance
    optimum.freedom[rows] = counts - fitted - objective.absorbed[rows]
    optimum.variances[rows] = diagonal(covariance)
    # Away from the optimum this is a difference of large numbers. And what a function's linearisation promises is
    # believed only a little at a time.
    squares = np.maximum(normal.after(step).squares, (0.25 if prior.functions else 1e-13) * normal.squares)
    freedom = optimum.freedom[rows].clip(0.5)
    # A stated deviation stands unless the residual is far too small for it.
    stated = objective.stated[rows] ** 2
    stated = np.where(special.chdtr(freedom, squares / stated) > 1e-4, stated, 0.0)
    own = np.maximum(squares / freedom, objective.least_variance[rows])
    for channel in range(own.shape[1]) if prior.sharing.members > 1 else ():
        is_pooled = (counts[:, channel] > 0) & (stated[:, channel] == 0) & (own[:, channel] > 0)
        own[is_pooled, channel] = moderated(own[is_pooled, channel], freedom[is_pooled, channel])
    found = np.maximum(np.maximum(own, stated), objective.least_variance[rows])
    optimum.variances[rows] *= (found / variance).mean(axis=1, keepdims=True)
    return found


def _given_the_rest(
    prior: Prior, part: slice, data: tuple[np.ndarray, np.ndarray], unknowns: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """The equations of one part without its own prior, for each row or group of so many rows."""
    belief, sharing = prior.equations(unknowns, rows, without=part), prior.sharing
    matrix, gradient, kept = data[0] + belief[0], data[1] + belief[1], np.zeros(unknowns.shape[1], bool)
    kept[part] = True
    if sharing.members == 1:
        return *eliminate(matrix, gradient, kept), 1
    if not sharing.shared[part.start]:
        return *eliminate(matrix * outer(~sharing.shared), gradient, kept), 1
    matrix, gradient = (sharing.total(sums)[:: sharing.members] for sums in eliminate(matrix, gradient, sharing.shared))
    return *eliminate(matrix, gradient, kept[sharing.shared]), sharing.members


def _choose_block(
    prior: Prior, part: slice, block: Block, data: tuple[np.ndarray, np.ndarray], unknowns: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    matrix, gradient, _ = _given_the_rest(prior, part, data, unknowns, rows)
    evidence, size = Evidence.of(matrix, gradient, unknowns[:, part]), block.size[rows]
    if block.prior == "input":
        choice = evidence.among(size[:, None, None] ** 2 * _INPUT_NOISE[:, None] * np.ones(len(block)))
    else:
        most = _LARGEST**2 * np.maximum(size**2, (unknowns[:, part] ** 2).sum(axis=1))
        choice = evidence.of_spectra(block.wavenumbers, most, most)
    precision, cautious = (np.eye(len(block)) / variance[:, None] for variance in (choice.variance, choice.cautious))
    prior.choose(part, rows, precision, cautious, np.zeros(len(rows), bool))
    return evidence.posterior(choice.cautious)[1]


def _choose_function(
    prior: Prior, part: slice, counts: tuple[int, ...], data: tuple[np.ndarray, np.ndarray], unknowns: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Among three forms: smooth, smooth in its logarithm, and a random walk with jumps."""
    matrix, gradient, members = _given_the_rest(prior, part, data, unknowns, rows)
    weights, was_logged = unknowns[::members, part], prior.is_logged[rows[::members], part.start]
    heads, (modes, wavenumbers) = prior.heads, function_modes(counts)
    keeps_sign = heads.is_scale[part.start]
    size = np.maximum(np.sqrt((weights**2).mean(axis=1)), heads.size[part.start] * (1e-6 if keeps_sign else 0.1))

    def in_modes(modes: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> Evidence:
        shapes = slopes[:, :, None] * np.linalg.inv(modes)
        pull = np.einsum("sij,si->sj", shapes, gradient)
        return Evidence.of(shapes.swapaxes(1, 2) @ matrix @ shapes, pull, values @ modes.T)

    evidence = in_modes(modes, weights, np.ones(weights.shape))
    plain = evidence.of_spectra(wavenumbers, (_LARGEST * size) ** 2, (VAGUE * size) ** 2)
    amplitudes, determined = evidence.posterior(plain.variance)
    # The linearised model knows no bounds. Only at its ends may a function that keeps its sign come down to 0.
    inner = (amplitudes @ np.linalg.inv(modes).T).reshape(-1, *counts)[:, *[slice(2, -2)] * len(counts)]
    is_barred = keeps_sign & weights.all(axis=1) & (inner.reshape(len(size), -1) * weights[:, :1] < 0).any(axis=1)
    forms = [(modes, plain, np.where(is_barred, np.inf, plain.deviance))]
    if keeps_sign:
        ones, evidence = np.ones(len(size)), in_modes(modes, np.log(abs(weights).clip(1e-150)), weights)
        logged = evidence.of_spectra(wavenumbers, _LARGEST**2 * ones, VAGUE**2 * ones)
        deviance = np.where(weights.all(axis=1), logged.deviance + np.where(was_logged, -_LOYALTY, _LOYALTY), np.inf)
        is_better = deviance < forms[0][2]
        determined[is_better] = evidence.posterior(logged.variance)[1][is_better]
        forms.append((modes, logged, deviance))
    if len(counts) == 1 and counts[0] >= _FEWEST_FOR_JUMPS:
        differences = np.vstack([np.full(counts[0], 1 / counts[0]), np.diff(np.eye(counts[0]), axis=0)])
        stepped = _with_jumps(in_modes(differences, weights, np.ones(weights.shape)), size)
        forms.append((differences, stepped, np.where(is_barred, np.inf, stepped.deviance)))
    best = np.argmin([deviance for _, _, deviance in forms], axis=0)
    for number, (modes, choice, _) in enumerate(forms):
        if (chosen := np.repeat(best == number, members)).any():
            variances = (
                np.repeat(variance, members, axis=0)[chosen] for variance in (choice.variance, choice.cautious)
            )
            precision, cautious = (modes.T @ (modes / variance[:, :, None]) for variance in variances)
            prior.choose(part, rows[chosen], precision, cautious, np.full(chosen.sum(), keeps_sign and number == 1))
    return np.repeat(determined, members, axis=0)


def _with_jumps(evidence: Evidence, size: np.ndarray) -> Choice:
    """For a mean and the differences of neighbouring weights. A few differences get variances of their own, by sparse
    Bayesian learning, if they repay the choice of their place.
    """
    count, most = evidence.amplitudes.shape[1], (_LARGEST * size) ** 2
    is_difference, price = np.arange(count) > 0, 2 * math.log(count) + 3
    level = (VAGUE * size[:, None]) ** 2 * ~is_difference
    variance = evidence.of_shapes(is_difference[None] * 1.0, most, level).variance
    least, is_jump = 1e-6 * variance[:, 1:].min(axis=1, keepdims=True), np.tile(is_difference, (len(size), 1))
    for turn in range(60):
        mean, determined = evidence.posterior(variance)
        significance = np.where(is_jump, mean**2 / (variance * determined * (1 - determined).clip(1e-12)), np.inf)
        is_weak = significance < price
        if turn >= 12 and not is_weak.any():
            break
        if turn >= 12:
            # Neighbours that share one jump each look weak, so they go a few at a time.
            ranks = significance.argsort(axis=1).argsort(axis=1)
            is_jump &= ranks >= np.ceil(is_weak.sum(axis=1, keepdims=True) / 3)
        variance = np.where(is_jump, np.clip(mean**2 / determined, least, most[:, None]), least) + level
    jumps = variance * is_jump
    choice = evidence.of_shapes(is_difference[None] * 1.0, most, level + jumps)
    # The data seldom place a jump to within one knot.
    beside = sum(np.roll(np.pad(jumps, ((0, 0), (2, 2))), shift, axis=1)[:, 2:-2] for shift in (-2, -1, 1, 2))
    deviance = np.where(is_jump.any(axis=1), choice.deviance + price * is_jump.sum(axis=1), np.inf)
    return Choice(deviance, choice.variance, choice.cautious + beside / 4)
