"""Noise levels of signals that are fitted together. A short one that is quiet by chance must not outweigh the rest."""

from __future__ import annotations

import numpy as np
from scipy import special

# Of the prior, from levels that have nothing in common to levels that are all one.
_FREEDOMS = np.geomspace(0.01, 1e4, 61)
# So many signals show the prior.
_MOST = 64


def moderated(variances: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Smyth's empirical Bayes: each is drawn to the others, as far as chance explains how they differ.

    The prior is the firmest that the likelihood cannot tell from the best one.
    """
    if len(variances) < 2:
        return variances
    some = slice(None, None, 1 + len(variances) // _MOST)
    levels = np.geomspace(variances.min(), variances.max(), 61)[:, None, None]
    own, prior = freedom[some] / 2, _FREEDOMS[:, None] / 2
    # Each variance over the level follows an F distribution.
    logs = prior * np.log(prior * levels) - (prior + own) * np.log(prior * levels + own * variances[some])
    likelihood = (logs - special.betaln(own, prior)).sum(axis=2)
    firmest = np.flatnonzero(likelihood.max(axis=0) > likelihood.max() - 1)[-1]
    level, weight = levels[likelihood[:, firmest].argmax(), 0, 0], _FREEDOMS[firmest]
    return np.asarray((weight * level + freedom * variances) / (weight + freedom))
