"""Where a fit begins without a search."""

from __future__ import annotations

import numpy as np

from pdedsl import progress
from pdedsl.estimate.answers import answers_of, heads_of
from pdedsl.estimate.guess.weak import WeakForm, has_weak_form, is_logged_whole
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.optimise.priors import Population
from pdedsl.estimate.optimise.refinement import Detail, refine

# The frames from which a search among lumped states costs more than the ties that it might find are worth.
_LONG = 2000
# The signals that try a shared function's first guess, which is poor if it is typically off by this share.
_PILOTS, _POOR = 4, 0.25


def first_guess(experiment: Experiment, population: Population | None = None) -> np.ndarray | None:
    if not len(experiment.heads):
        return np.zeros((len(experiment), 0))
    if experiment.runs and all(has_weak_form(run.alone) for run in experiment.runs):
        guess, shared = np.empty((len(experiment), len(experiment.heads))), experiment.heads.shared
        for run in experiment.runs:
            guess[run.rows] = first_guess(run.alone, population)
        guess[:, shared] = np.median(guess[:, shared], axis=0)
        return guess
    if not (has_weak_form(experiment) or (is_logged_whole(experiment) and len(experiment.data.times) > _LONG)):
        return None
    progress.stage("projecting the equations")
    return WeakForm(experiment).solve(population)


def piloted(experiment: Experiment, guess: np.ndarray, population: Population | None) -> np.ndarray:
    """Among many signals a shared function bends to the weak form's own errors, which a fit of a few shows."""
    heads = experiment.heads
    if len(experiment) <= 2 * _PILOTS or not (heads.shared & heads.in_function).any() or experiment.is_clean:
        return guess
    rows = np.linspace(0, len(experiment) - 1, _PILOTS).astype(int)
    if (own := first_guess(few := experiment.select(rows))) is None:
        return guess
    fit = refine(few, few.heads.off_bounds(own), population, Detail())
    found = heads_of(answers_of(fit), experiment)
    is_off = np.median(abs(guess[rows] - found) / heads.magnitudes(found)) > _POOR
    return np.tile(np.median(found, axis=0), (len(guess), 1)) if is_off and fit.is_settled.all() else guess
