"""Integrates the smooth functions out of the constants' posterior, by Laplace's approximation.

The joint optimum favours constants under which those functions come out smooth, and more signals do not cure that. The
volume that the data leave to the functions makes up for it. Its slope joins the prior between optimisations.
"""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.normal import diagonal, log_determinant
from pdedsl.estimate.optimise.gauss_newton import Optimum
from pdedsl.estimate.optimise.posterior import Posterior

# A bias under this many standard errors is not worth a Jacobian for each constant.
_SLIGHT = 0.25
# The slope is a difference over this share of a constant's value or error.
_STEP = 0.05


def tilt_by_volume(posterior: Posterior, optimum: Optimum, rows: np.ndarray, determined: np.ndarray) -> None:
    """`determined` (row, unknown) is from `maximise_evidence`."""
    prior, heads, sharing = posterior.prior, posterior.prior.heads, posterior.prior.sharing
    constants = list(heads.constants.values())
    is_free = ~prior.held & ~np.isin(np.arange(len(prior.held)), constants) & (~sharing.shared | (sharing.members == 1))
    is_smooth = is_free & determined.any(axis=0)
    for part, block in prior.blocks:
        is_smooth[part] &= block.prior != "input"
    places = [place for place in constants if heads.shared[place] or sharing.members == 1]
    values, (sizes, errors) = abs(optimum.unknowns[rows][:, places]), _sizes(posterior, optimum, rows, places)
    # Each mode pulls with about the inverse of a constant's size.
    modes = sharing.total(determined[:, is_smooth].sum(axis=1))
    is_biased = (errors / sizes.clip(1e-300) * modes[:, None] > 2 * _SLIGHT) & (
        errors < np.maximum(values, heads.size[places])
    )
    if not len(some := np.flatnonzero(sharing.any(is_biased.any(axis=1)))):
        return
    rows, sizes, is_biased = rows[some], sizes[some], is_biased[some]
    others, unknowns, everyone = posterior.copies(rows), optimum.unknowns[rows], np.arange(len(rows))
    belief = prior.equations(unknowns, rows)[0]

    def information(points: np.ndarray) -> np.ndarray:
        return others.linearise(points, everyone, near=0).weighed(others.variance)[0] + belief

    @np.errstate(all="ignore")
    def volume(matrix: np.ndarray) -> np.ndarray:
        whole, flat = (log_determinant(matrix[:, kept][:, :, kept]) for kept in (is_free, is_free & ~is_smooth))
        return whole - flat

    # A prior that is wider than the functions pulls less than its volume would make up for.
    pull = np.minimum(1, sharing.total(prior.cost_of(is_smooth, unknowns, rows)) / modes[some].clip(1e-9))
    matrix = information(unknowns)
    level = volume(matrix)
    for k, place in enumerate(places):
        if not is_biased[:, k].any():
            continue
        move = _STEP * sizes[:, k] * np.where(unknowns[:, place] + _STEP * sizes[:, k] > heads.upper[place], -1, 1)
        points = unknowns + sharing.step(
            matrix, -matrix[:, :, place] * move[:, None], np.tile(~is_free, (len(rows), 1))
        )
        points[:, place] += move
        moved = information(heads.clipped(points))
        slope = np.where(diagonal(moved - belief).any(axis=1), volume(moved) - level, 0) / move
        tilt(posterior, optimum, rows, place, slope * is_biased[:, k] * pull)


def tilt(posterior: Posterior, optimum: Optimum, rows: np.ndarray, place: int, slope: np.ndarray) -> None:
    """The slope of the volume's logarithm holds over about the constant's own size."""
    prior, (sizes, errors) = posterior.prior, _sizes(posterior, optimum, rows, [place])
    prior.tilt[rows, place], prior.tilted_at[rows, place] = np.nan_to_num(slope), optimum.unknowns[rows, place]
    prior.tilt_reach[rows, place] = np.maximum(sizes, 3 * errors)[:, 0]


def _sizes(
    posterior: Posterior, optimum: Optimum, rows: np.ndarray, places: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Of these constants, and their errors."""
    heads = posterior.prior.heads
    values, errors = abs(optimum.unknowns[rows][:, places]), np.sqrt(optimum.variances[rows][:, places])
    return np.maximum(
        np.where(heads.is_scale[places], values, np.maximum(values, 0.1 * heads.size[places])), errors
    ), errors
