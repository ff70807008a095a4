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
    prior, rows, factors = posterior.prior, np.arange(len(optimum.unknowns)), np.ones(optimum.unknowns.shape[1])
    is_flat, belief = np.zeros(len(factors), bool), prior.equations(optimum.unknowns, rows)[0]
    for part, block in prior.blocks:
        is_flat[part] = block.prior == "flat" and not determined[:, part].any()
    if not is_flat.any():
        return factors
    matrix, moved = optimum.normal.weighed(posterior.variance)[0] + belief, optimum.unknowns.copy()
    variances, axes = np.linalg.eigh(invert(matrix[:, is_flat][:, :, is_flat]))
    moved[:, is_flat] += times(axes, np.sqrt(variances.clip(0)) * np.random.default_rng(0).normal(size=variances.shape))
    noisier = posterior.copies(rows).linearise(moved, rows).weighed(posterior.variance)[0] + belief
    places = _shared_constants(posterior)
    found, other = (diagonal(prior.sharing.solve(m, 0 * moved, prior.held)[1])[0, places] for m in (matrix, noisier))
    factors[places] = 1 / np.nan_to_num(2 - found / other, nan=1.0).clip(_LEAST_SHARE, 1)
    return factors
