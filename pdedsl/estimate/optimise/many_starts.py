"""Shared constants among many noisy signals, each with a fitted start: the problem of incidental parameters.

What errs alike in every signal does not average away, while the constants' errors shrink.
"""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.normal import diagonal, invert, times
from pdedsl.estimate.optimise.gauss_newton import Optimum, minimise
from pdedsl.estimate.optimise.posterior import Posterior

_TURNS = 8
# The data's own share of the information is taken to be at least this.
_LEAST_SHARE = 0.2


def _shared_constants(posterior: Posterior) -> np.ndarray:
    return np.flatnonzero(posterior.prior.heads.shared & ~posterior.prior.heads.in_function)


def has_many_starts(posterior: Posterior, optimum: Optimum) -> bool:
    """Whether they matter. Each amplitude adds about the square of a constant's relative error."""
    places, amplitudes = _shared_constants(posterior), optimum.unknowns[:, len(posterior.prior.heads) :].size
    is_felt = amplitudes * optimum.variances[0, places] > optimum.unknowns[0, places] ** 2
    return posterior.prior.sharing.members > 1 and bool(is_felt.any())


def with_fresh_jacobians(posterior: Posterior, optimum: Optimum) -> np.ndarray:
    """Goes on from an optimum whose Jacobian was kept from slightly other amplitudes. Gives what each row gained."""
    places, rows = _shared_constants(posterior), np.arange(len(optimum.unknowns))
    errors, gained = np.sqrt(optimum.variances[0, places]), np.zeros(len(rows))
    for _ in range(_TURNS):
        before = optimum.unknowns[0, places]
        posterior.forget()
        optimum.linearise(posterior, rows)
        gained += minimise(posterior, optimum, rows)
        if (abs(optimum.unknowns[0, places] - before) < errors / 10).all():
            break
    return gained


def error_factors(posterior: Posterior, optimum: Optimum, determined: np.ndarray) -> np.ndarray:
    """(unknown,): noise in amplitudes that have no prior passes for information on the constants. As much again,
    drawn from a seed, shows how much, and so by what factor their errors are too small.
    """
    rows, is_flat = np.arange(len(optimum.unknowns)), np.zeros(optimum.unknowns.shape[1], bool)
    for part, block in posterior.prior.blocks:
        is_flat[part] = block.prior == "flat" and not determined[:, part].any()
    factors, places = np.ones(len(is_flat)), _shared_constants(posterior)
    if is_flat.any():
        gains = information_gains(posterior, optimum, rows, is_flat)[0, places]
        factors[places] = 1 / (2 - gains).clip(_LEAST_SHARE, 1)
    return factors


def information_gains(posterior: Posterior, optimum: Optimum, rows: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
    """(row, unknown): by what factor the information seems to grow with a draw of these amplitudes' errors."""
    prior, unknowns, everyone = posterior.prior, optimum.unknowns[rows], np.arange(len(rows))
    belief, errors = prior.equations(unknowns, rows)[0], np.zeros(unknowns.shape)
    matrix = optimum.normal[rows].weighed(posterior.variance[rows])[0] + belief
    variances, axes = np.linalg.eigh(np.nan_to_num(invert(matrix[:, is_drawn][:, :, is_drawn])))
    errors[:, is_drawn] = times(
        axes, np.sqrt(variances.clip(0)) * np.random.default_rng(0).normal(size=variances.shape)
    )

    def variance_at(points: np.ndarray) -> np.ndarray:
        own = posterior.copies(rows).linearise(points, everyone).weighed(posterior.variance[rows])[0] + belief
        return diagonal(prior.sharing.solve(np.nan_to_num(own), 0 * unknowns, prior.held)[1])

    found = diagonal(prior.sharing.solve(matrix, 0 * unknowns, prior.held)[1])
    with np.errstate(all="ignore"):
        gains = np.mean([found / variance_at(unknowns + way * errors) for way in (1, -1)], axis=0)
    return np.where(np.isfinite(gains), gains, 1.0)
