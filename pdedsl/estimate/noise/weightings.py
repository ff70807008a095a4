"""Rival ways to weigh independent samples, side by side, each with its restricted likelihood in the linearised fit.

A fit passes through the few samples that its weights favour, so its own residual cannot show that they are wrong.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pdedsl.estimate.normal import Z_95, diagonal, invert, log_determinant, outer, times

# Factors by which an interval may have to widen, and the least that is worth it.
_WIDER, _NOTICEABLE = np.geomspace(1, 1e3, 140), 1.1


@dataclass(frozen=True)
class Weightings:
    """Arrays have a row for each rival."""

    deviances: np.ndarray
    steps: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, shapes: np.ndarray, others: tuple[np.ndarray, np.ndarray], least: float
    ) -> Weightings:
        """`rows` are the Jacobian and then the residual, and `others` the normal equations of all else.

        Each rival's variances are one of the `shapes` times its likeliest factor, and no less than `least`.
        """
        jacobian, residuals = rows[:-1], rows[-1]
        factors = (residuals**2 / shapes).mean(axis=1)
        for _ in range(4):
            variances = np.maximum(factors[:, None] * shapes, least)
            sums = (rows / variances[:, None]) @ rows.T
            matrices = others[0] + sums[:, :-1, :-1]
            covariances = invert(matrices)
            steps = times(covariances, others[1] + sums[:, :-1, -1])
            squares = (residuals - steps @ jacobian) ** 2 / variances
            left = 1 - ((covariances @ jacobian) * jacobian).sum(axis=1) / variances
            # Samples that are held at the least variance say nothing of the factor.
            is_free = variances > least
            factors = factors * (squares * is_free).sum(axis=1) / (left * is_free).sum(axis=1).clip(0.01)
        deviances = squares.sum(axis=1) + np.log(variances).sum(axis=1) + log_determinant(matrices)
        deviances += np.einsum("ri,ri->r", steps, steps @ others[0] - 2 * others[1])
        return cls(np.nan_to_num(deviances, nan=np.inf), steps, covariances)

    def excess(self, priors: np.ndarray, step: np.ndarray, matrix: np.ndarray, kept: list[int]) -> np.ndarray | None:
        """What a fit with this step and normal matrix must add to the covariance of its gradient, for the intervals of
        the `kept` unknowns to hold 95% over all rivals, as far as each is probable. None if that is barely noticeable.
        """
        odds = priors * np.exp((self.deviances.min() - self.deviances) / 2)
        if not odds.sum() > 0:
            return None
        is_real = odds > 0
        shares, covariances, gaps = odds[is_real] / odds.sum(), self.covariances[is_real], self.steps[is_real] - step
        covariance, scatter = invert(matrix), np.tensordot(shares, covariances + outer(gaps), 1)
        own, errors = np.diag(covariance)[kept], np.sqrt(diagonal(covariances)[:, kept].clip(1e-300))
        widths = Z_95 * np.sqrt(own) * _WIDER[:, None, None]
        outside = special.ndtr((gaps[:, kept] - widths) / errors) + special.ndtr((-gaps[:, kept] - widths) / errors)
        lacking = own * (_WIDER[(shares @ outside > 0.05)[:-1].sum(axis=0)] ** 2 - 1)
        if not (lacking > (_NOTICEABLE**2 - 1) * own).any():
            return None
        # It is added in the directions in which the rivals scatter more than the fit does.
        units = np.sqrt(np.diag(matrix)) + 1e-150
        strengths, axes = np.linalg.eigh(matrix / outer(units))
        root = units[:, None] * axes * np.sqrt(strengths.clip(0))
        ratios, axes = np.linalg.eigh(root.T @ scatter @ root)
        excess = (root @ axes * (ratios - 1).clip(0)) @ (root @ axes).T
        added = np.diag(covariance @ excess @ covariance)[kept]
        return np.asarray(excess * (lacking / np.maximum(added, lacking / 2 + 1e-300)).max())
