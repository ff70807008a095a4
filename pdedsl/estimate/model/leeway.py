"""How far a trained model's shared unknowns may be off, and what that adds to the uncertainty of a fit.

A fit holds them at their trained values, so that all signals agree on them. Its Jacobian still has a column for each
way in which they may be off, which tells how the signal's own unknowns would follow.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# A move does not count if it is below the solver's own error, as a share of the data's spread.
_LEAST_EFFECT = 1e-6


@dataclass(frozen=True)
class Leeway:
    """Independent moves of one standard error each."""

    # (move, output of the shared unknowns)
    moves: np.ndarray
    # The RMS change of a training signal, as a share of its spread.
    effects: np.ndarray
    # (move, output of the other unknowns): how the mean of their population follows.
    drift: np.ndarray

    @classmethod
    def of(cls, covariance: np.ndarray, change: np.ndarray, shared: np.ndarray) -> Leeway:
        """From the heads' covariance in a joint fit, and the M for which d.M.d is the squared effect of a move d."""
        block = np.ix_(shared, shared)
        units = np.sqrt(np.diag(covariance[block]))
        variances, axes = np.linalg.eigh(covariance[block] / np.outer(units, units))
        real = variances > 1e-12 * variances[-1]
        root, inverse = axes[:, real] * np.sqrt(variances[real]), axes[:, real] / np.sqrt(variances[real])
        root, inverse = units[:, None] * root, inverse / units[:, None]
        squares, turn = np.linalg.eigh(root.T @ change[block] @ root)
        effects = np.sqrt(squares.clip(0))
        # What the data leave open is cut to a move as large as the signal, beyond which nothing is linear.
        turn = turn / effects.clip(1)
        drift = covariance[np.ix_(~shared, shared)] @ inverse @ turn
        return cls((root @ turn).T, effects.clip(max=1), drift.T)

    def __len__(self) -> int:
        return len(self.effects)

    @property
    def is_felt(self) -> np.ndarray:
        """A move that hides in a signal's noise counts too: it may grow in a forecast, or under other conditions."""
        return self.effects > _LEAST_EFFECT

    def felt(self) -> Leeway:
        return Leeway(self.moves[self.is_felt], self.effects[self.is_felt], self.drift[self.is_felt])
