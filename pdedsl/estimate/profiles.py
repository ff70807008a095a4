"""Probes the misfit away from the best fit, where the linearised fit misjudges a constant.

The short waves of a free start or function follow the noise, and the best fit favours constants under which a function
comes out smooth. So a diffusivity beside an unknown source is drawn towards 0, and seems better known than it is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pdedsl.estimate.least_squares import Normal, invert, times
from pdedsl.estimate.refine import Refined

# A constant is weakly determined where its standard error is over this share of it.
_WEAK = 0.2
_PROBES = 4


@dataclass(frozen=True)
class Profile:
    """Chi-squared of the signals `which`, with each group of rows at this variance."""

    refined: Refined
    which: np.ndarray
    variance: np.ndarray

    def select(self, rows: np.ndarray) -> Profile:
        return replace(self, which=self.which[rows], variance=self.variance[rows])

    def linearise(self, point: np.ndarray) -> Normal:
        normal = self.refined.shooting.linearise_on_grids(point, self.which)
        self.refined.shooting.forget()
        return normal

    @np.errstate(all="ignore")
    def at(self, point: np.ndarray, normal: Normal, held: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A step in the unknowns that are not `held`, the chi-squared with priors after it, and twice the log of the
        volume that is left to the functions.
        """
        prior, count, size = self.refined.prior, len(self.refined.prior.heads), point.shape[1]
        diagonal = np.pad(self.refined.shooting.nuisance_precision[self.which], ((0, 0), (count, 0)))
        precision = diagonal[:, None] * np.eye(size)
        precision[:, :count, :count] = prior.precision(self.which)
        gap, free = point - np.pad(prior.mean, (0, size - count)), ~np.isin(np.arange(size), held)
        matrix = (np.einsum("skij,sk->sij", normal.matrix, 1 / self.variance) + precision) * np.outer(free, free)
        pull, covariance = times(precision, gap), invert(np.nan_to_num(matrix))
        gradient = np.einsum("ski,sk->si", normal.gradient, 1 / self.variance) - pull
        step, weights = times(covariance, gradient), np.flatnonzero(prior.heads.in_function & free[:count])
        cost = (normal.squares / self.variance).sum(axis=1) + (gap * pull - gradient * step).sum(axis=1)
        return step, cost, np.linalg.slogdet(covariance[:, weights[:, None], weights])[1]


def shortfall(profile: Profile, covariance: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """What to add to `covariance` for the intervals of weakly determined positive constants to reach as far up as the
    data allow.
    """
    heads, values = profile.refined.experiment.heads, profile.refined.optimum.unknowns[profile.which]
    extra = np.zeros_like(covariance)
    for place in np.flatnonzero(~heads.in_function & (heads.lower >= 0)):
        error = np.sqrt(covariance[:, place, place].clip(0))
        rows = np.flatnonzero((error > _WEAK * values[:, place]) & (error < 10 * heads.size[place]))
        if len(rows):
            move = covariance[rows, place] / error[rows, None]
            stretch = _stretch(profile.select(rows), place, move * reach[rows, None], reach[rows])
            extra[rows] += (stretch**2 - 1)[:, None, None] * move[:, :, None] * move[:, None, :]
    return extra


def _stretch(profile: Profile, place: np.intp, move: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """How many times `move` it takes for chi-squared, averaged over the functions, to rise by `reach` squared."""
    heads, optimum, which = profile.refined.experiment.heads, profile.refined.optimum, profile.which
    point, held = optimum.unknowns[which], np.array([place])
    _, cost, room = profile.at(point, Normal(*(array[which] for array in vars(optimum.normal).values())), held)
    least, stretch, reached, rows = cost - room, np.ones(len(which)), np.zeros(len(which)), np.arange(len(which))
    for _ in range(_PROBES):
        here, some = heads.clipped(point[rows] + (stretch - reached)[rows, None] * move[rows]), profile.select(rows)
        step, cost, room = some.at(here, some.linearise(here), held)
        factor = np.nan_to_num(reach[rows] / np.sqrt((cost - room - least[rows]).clip(1e-9)), nan=1.0).clip(max=2.5)
        wanted = np.maximum(stretch[rows] * factor, reached[rows]).clip(1)
        point[rows], reached[rows], stretch[rows] = here + step, stretch[rows], wanted
        rows = rows[(factor > 1.15) & (here[:, place] < heads.upper[place])]
        if not len(rows):
            break
    return stretch


def shared_bias(profile: Profile, covariance: np.ndarray) -> np.ndarray:
    """How far the unknowns lie from where shared constants are likeliest, averaged over each signal's own functions.

    More signals do not make this smaller.
    """
    heads, point = profile.refined.experiment.heads, profile.refined.optimum.unknowns[profile.which]
    places, bias = np.flatnonzero(heads.shared & ~heads.in_function), np.zeros_like(point)
    if not len(places) or not (heads.in_function & ~heads.shared).any():
        return bias

    def room_at(here: np.ndarray) -> float:
        return profile.at(here, profile.linearise(here), np.flatnonzero(heads.shared))[2].sum()

    room, left = room_at(point), covariance.copy()
    for place in places:
        # Each move is independent of those before it.
        move = left[:, place] / np.sqrt(left[0, place, place])
        left -= move[:, :, None] * move[:, None, :]
        bias -= np.nan_to_num((room_at(heads.clipped(point + move)) - room) / 2 * move, posinf=0, neginf=0)
    return bias
