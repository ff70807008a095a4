"""The posterior at other points, with the unknowns that are not held following as they do at the optimum."""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.model.forward import batches
from pdedsl.estimate.normal import Normal
from pdedsl.estimate.optimise.gauss_newton import cost
from pdedsl.estimate.optimise.refinement import Fit


@np.errstate(all="ignore")
def rise(
    fit: Fit, rows: np.ndarray, points: np.ndarray, held: np.ndarray, predicted: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """How far chi-squared lies above the optimum's after the step that the free unknowns would take; that step; and
    what it gains.

    It costs one solve, or none where the `predicted` values are given. `rows` may repeat, a whole group at a time.
    """
    posterior, prior, best = fit.posterior, fit.posterior.prior, fit.optimum.unknowns[rows]
    predicted = posterior.forward.predict(points, rows) if predicted is None else predicted
    residuals, parts = posterior.target[rows] - predicted, []
    for some in batches(len(rows), residuals[0].size * points.shape[1]):
        parts.append(posterior.equations(residuals[some], posterior.jacobians(best[some], rows[some]), rows[some]))
    normal = Normal.joined(parts)
    data, belief = normal.weighed(posterior.variance[rows]), prior.equations(points, rows)
    gradient = np.nan_to_num(data[1] + belief[1])
    step = prior.sharing.step(np.nan_to_num(data[0] + belief[0]), gradient, held | prior.held)
    gain = prior.sharing.total(np.einsum("si,si->s", step, gradient))
    least = cost(posterior, best, fit.optimum.normal.squares[rows], rows)
    return cost(posterior, points, normal.squares, rows) - gain - least, step, gain
