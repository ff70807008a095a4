"""Preconditioned conjugate gradients for several right-hand sides, each of which gains from the others' directions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]

# The numbers in the directions that are kept.
_KEPT = 10_000_000
# The share of a direction's square that must be new, and the same where the matrix is only known roughly.
_DEPENDENT, _DOUBTFUL = 1e-10, 1e-4


class Explored(NamedTuple):
    """Directions, and a matrix times each."""

    basis: np.ndarray
    images: np.ndarray

    def improving(self, precondition: Operator) -> Operator:
        """A preconditioner that is exact on these directions, for a matrix much like this one."""
        turn = orthonormalising(self.basis @ self.images.T, _DOUBTFUL)
        basis, images = turn @ self.basis, turn @ self.images

        def improved(residuals: np.ndarray) -> np.ndarray:
            steps = residuals @ basis.T
            rest = precondition(residuals - steps @ images)
            return rest + (steps - rest @ images.T) @ basis

        return improved


def solve_together(
    times: Operator, precondition: Operator, rhs: np.ndarray, first: np.ndarray, enough: np.ndarray, share: np.ndarray,
    most: int,
) -> tuple[np.ndarray, Explored]:  # fmt: skip
    """For (row, amplitude). The solutions may use the directions `first`, and `most` products are taken.

    A row stops once its quadratic seems to have no more to gain than `enough`, or than that `share` of its gain so far.
    """
    solutions, residuals, gains = np.zeros(rhs.shape), rhs.copy(), list[np.ndarray]()
    basis = images = np.zeros((0, rhs.shape[1]))
    directions, is_warm = (first, True) if len(first) else (precondition(rhs), False)
    while len(directions) and most > 0:
        directions = directions - (directions @ images.T) @ basis
        pushed, most = times(directions), most - len(directions)
        if not np.isfinite(pushed).all():
            break
        turn = orthonormalising(directions @ pushed.T)
        directions, pushed = turn @ directions, turn @ pushed
        steps = residuals @ directions.T
        solutions += steps @ directions
        residuals -= steps @ pushed
        kept = slice(-max(len(directions), _KEPT // rhs.shape[1]), None)
        basis, images = np.vstack([basis, directions])[kept], np.vstack([images, pushed])[kept]
        directions = precondition(residuals)
        if is_warm:
            is_warm = False
            continue
        # A preconditioner may understate what is left, and a gain that dwindles slowly shows that.
        gains.append((steps**2).sum(axis=1))
        recent = sum(gains[-1 - len(gains) // 4 :])
        left = np.minimum(recent, 10 * np.einsum("ri,ri->r", residuals, directions) * len(gains) ** 2)
        directions = directions[left > np.maximum(enough, share * sum(gains))]
    return solutions, Explored(basis, images)


def orthonormalising(gram: np.ndarray, least: float = _DEPENDENT) -> np.ndarray:
    """The combinations of some vectors that are orthonormal, from their inner products. Dependent ones drop out."""
    norms = np.sqrt(np.diag(gram).clip(0))
    scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    strengths, axes = np.linalg.eigh((gram + gram.T) / 2 * np.outer(scale, scale))
    is_kept = strengths > least
    return (axes[:, is_kept] / np.sqrt(strengths[is_kept])).T * scale
