"""What small changes of the unknowns do to the solution, from solves that share their steps."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pdedsl.estimate.solves import Solves
from pdedsl.solve.solution import Group
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.time.job import CHANGES, SPREAD

NUDGE = 1e-6
# Numbers that one call may put out.
_NUMBERS = 2_000_000


def batches(signals: int, numbers_each: int) -> Iterator[slice]:
    size = max(1, _NUMBERS // max(1, numbers_each))
    return (slice(first, first + size) for first in range(0, signals, size))


def slopes(
    solves: Solves, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray, sampling: Sampling
) -> np.ndarray:
    """(signal, real state, sample, move): the effect of each move (signal, move, unknown), times its factor."""
    found = _effects(solves, unknowns, which, moves, factors, sampling, CHANGES)
    found = found.reshape(*found.shape[:3], sampling.size, -1).transpose(0, 2, 3, 1, 4)
    return found.reshape(*found.shape[:3], -1)[..., : moves.shape[1]]


def spread(
    solves: Solves, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray, sampling: Sampling
) -> np.ndarray:
    """(signal, real state, sample): the root of the sum of those effects squared."""
    return np.sqrt(_effects(solves, unknowns, which, moves, factors, sampling, SPREAD).sum(axis=1))


@np.errstate(all="ignore")
def _effects(
    solves: Solves,
    unknowns: np.ndarray,
    which: np.ndarray,
    moves: np.ndarray,
    factors: np.ndarray,
    sampling: Sampling,
    recording: int,
) -> np.ndarray:
    """(signal, block, real state, ...). Each block of lanes holds the unmoved signal too."""
    signals, count, size = moves.shape
    lanes = 32 if math.prod(solves.coarse[which[0]].counts) <= 64 else 16
    blocks = max(1, math.ceil(count / (lanes - 1)))
    each = max(1, math.ceil(count / blocks))
    block, lane = np.divmod(np.arange(count), each)
    variants, shares = np.empty((signals, blocks, each + 1, size)), np.zeros((signals, blocks, each + 1))
    variants[:], shares[:, block, lane + 1] = unknowns[:, None, None], factors
    variants[:, block, lane + 1] += moves
    owners, group = np.repeat(which, blocks * (each + 1)), Group(each + 1, recording, shares.ravel())
    found = solves.solve(variants.reshape(len(owners), size), owners, solves.coarse, sampling, group)
    return found.reshape(signals, blocks, *found.shape[1:])
