"""Whether data come from a family's declared grid, or from the converged equation."""

from __future__ import annotations

from typing import Literal

import numpy as np

from pdedsl import progress
from pdedsl.estimate.answers import DECISIVE, Answer, by_fit
from pdedsl.estimate.model.measurements import CLEAN
from pdedsl.estimate.normal import diagonal
from pdedsl.estimate.optimise.nearby import rise
from pdedsl.estimate.optimise.refinement import forward_model, tolerance_for

Origin = Literal["grid", "either", "equation", "unknown", "map"]
NOTES = {
    "grid": "fitted on the declared grid, which the data come from",
    "either": "fitted on the declared grid, which is as good as the converged equation here",
    "equation": "fitted with the converged equation, as the data do not come from the declared grid",
    "unknown": "fitted with the converged equation; the intervals also hold the declared grid's answer",
    "map": "fitted with the converged equation, as a map can mimic a declared grid's error",
}

# Signals that are looked at first.
_FEW = 8
# A shift of this many standard errors adds a tenth to the variance.
_HARMLESS = 0.3


def origin_of(answers: list[Answer]) -> Origin:
    """From fits on the declared grid, by one converged solve of each. "unknown" where that cannot tell."""
    if np.median([answer.misfit for answer in answers]) < CLEAN:
        return "grid"
    fit, (_, rows) = max(by_fit(answers).items(), key=lambda entry: len(entry[1][1]))
    rows = np.arange(len(fit.experiment)) if fit.posterior.prior.sharing.members > 1 else rows[fit.is_sound[rows]]
    if 2 * sum(answer.is_sound for answer in answers) <= len(answers) or not len(rows):
        return "unknown"
    progress.stage("checking the declared grid")
    posterior, heads, sharing = fit.posterior, fit.experiment.heads, fit.posterior.prior.sharing
    forward = forward_model(posterior.forward.latents.under(fit.experiment.without_grid()))
    for some in [rows[:_FEW], rows] if len(rows) > _FEW and sharing.members == 1 else [rows]:
        unknowns, nothing = fit.optimum.unknowns[some], np.zeros(fit.optimum.unknowns[some].shape, bool)
        forward.use_grid_for(unknowns, some, tolerance_for(posterior, some), True)
        (worse, moved, _), (level, stayed, _) = (
            rise(fit, some, unknowns, nothing, predicted)
            for predicted in (forward.predict(unknowns, some), fit.predicted[some])
        )
        matrix = (
            fit.optimum.normal[some].weighed(posterior.variance[some])[0] + posterior.prior.equations(unknowns, some)[0]
        )
        errors = np.sqrt(diagonal(sharing.solve(matrix, 0 * unknowns, posterior.prior.held)[1]).clip(1e-300))
        shifts, evidence = abs(moved - stayed)[:, : len(heads)], (worse - level).sum() / sharing.members
        is_linear = (shifts < 0.2 * heads.magnitudes(unknowns)).all(axis=1).mean() > 0.5
        if evidence > DECISIVE and is_linear:
            return "grid"
        if np.isfinite(evidence) and (np.mean((shifts / errors[:, : len(heads)]) ** 2, axis=0) < _HARMLESS**2).all():
            return "either"
        if evidence < -DECISIVE:
            return "equation"
    return "unknown"
