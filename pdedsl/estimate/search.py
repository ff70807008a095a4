"""First guesses where the weak form cannot give one: a log-spaced search through the solver."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.estimate.heads import Heads
from pdedsl.estimate.least_squares import minimise
from pdedsl.estimate.priors import Prior
from pdedsl.estimate.shooting import Shooting
from pdedsl.estimate.weak import is_linear
from pdedsl.solve.solution import Resolution

_DECADES = 3.0
# What may pass for noise, as shares of the data's spread: from this rough solver's error up.
_NOISE = (3e-3, 0.05)
_MOST_TRIALS = 1024
_FINALISTS = [0, 1, 2, 5, 9, 14, 21, 30]


def spread_of_values(heads: Heads, count: int) -> np.ndarray:
    """(trial, output): sizes around the natural ones, of either sign where the bounds allow. Functions are level."""
    from scipy.stats import qmc

    shares = qmc.Sobol(2 * len(heads.unknowns), seed=0).random(count).reshape(count, 2, -1)
    where, sign = (np.array([heads.each(row) for row in shares[:, k]]) for k in (0, 1))
    # Half of the trials stay near the natural sizes, and mostly positive.
    near = (np.arange(count) < count // 2)[:, None]
    size = heads.size * 10 ** (np.where(near, 1, _DECADES) * (2 * where - 1))
    negative = (heads.upper <= 0) | ((heads.lower < 0) & (sign < np.where(near, 0.25, 0.5)))
    values = np.where(negative, np.minimum(heads.upper, 0) - size, np.maximum(heads.lower, 0) + size)
    with np.errstate(invalid="ignore"):
        evenly = heads.lower + where * (heads.upper - heads.lower)
    return np.where((values < heads.lower) | (values > heads.upper), np.nan_to_num(evenly), values).clip(
        heads.lower, heads.upper
    )


def use_rough_grid(shooting: Shooting, first: np.ndarray, which: np.ndarray) -> None:
    """For the signals `which`. `first` holds the unknowns of the first of them, as one row."""
    problem = shooting.experiment.problem
    parameters, sampling = shooting.nuisance.parameters(first, which[:1]), shooting.experiment.sampling
    # The grid must suit values that are decades apart, so it follows the formulas and the sensors and not one solve.
    survey = problem.outline(parameters, sampling)
    counts = problem.surveyed_counts(survey, shooting.fewest_nodes if len(problem.system.axes) == 1 else ())
    counts = problem.finer(problem.finer(counts)) if len(counts) == 1 else counts

    def robust(counts: tuple[int, ...]) -> Resolution:
        start = shooting.nuisance.starts(first, which[:1], problem.grid(counts, survey.gradings))
        return problem.robust(counts, parameters, start, sampling.times, survey)

    resolution = robust(counts)
    if resolution.upwind and len(counts) == 1 and any(survey.gradings):
        # Few of a graded grid's nodes lie among the sensors, and their smearing would pass for the diffusion.
        resolution = robust((4 * counts[0],))
    shooting.use(which, [resolution] * len(which), [resolution] * len(which))


def search(shooting: Shooting, guess: np.ndarray, which: np.ndarray, prior: Prior, effort: int = 1) -> np.ndarray:
    """`guess` with the signals `which` moved to the best minimum found on a coarse grid."""
    experiment, heads = shooting.experiment, shooting.experiment.heads
    if not len(heads):
        return guess
    first = guess[which[:1]].copy()
    first[:, : len(heads)] = heads.typical
    use_rough_grid(shooting, first, which)
    # A scheme that the user chose may need far more steps than the one that suits the equation.
    allowed = (30_000 if experiment.problem.scheme else 3000) + 3 * len(experiment.sampling.times)
    steps, shooting.most_steps = shooting.most_steps, allowed
    best, least, pending = guess.copy(), np.full(len(guess), np.inf), which
    noise = 2 * np.log(1.3 * np.clip(experiment.noise / experiment.spread, *_NOISE) * experiment.spread).sum(axis=1)
    for belief in (*as_positive(prior, len(guess)), prior):
        for trials in _finalists(shooting, guess, pending, belief.heads, effort):
            trial = guess.copy()
            trial[pending, : len(heads)] = trials[pending]
            optimum = minimise(shooting, trial, belief, pending, iterations=15)
            cost = np.nan_to_num(np.log(optimum.variance[pending]).sum(axis=1), nan=1e9)
            cost = np.full(len(pending), cost.mean()) if heads.shared.any() else cost
            # A minimum that leaves only noise, and is found twice, will not be bettered.
            settled = (abs(cost - least[pending]) < 1e-3) & (cost < noise[pending])
            better = cost < least[pending]
            best[pending[better]], least[pending[better]] = optimum.unknowns[pending[better]], cost[better]
            pending = _without(pending, settled, heads)
            if not len(pending):
                break
        pending = _without(pending, least[pending] < noise[pending], heads)
        if not len(pending):
            break
    shooting.most_steps = steps
    return best


def _without(pending: np.ndarray, done: np.ndarray, heads: Heads) -> np.ndarray:
    """Signals that share an unknown stay together."""
    return pending if heads.shared.any() and done.mean() < 0.5 else pending[~done & ~heads.shared.any()]


def as_positive(prior: Prior, signals: int) -> list[Prior]:
    """People mostly write constants so that they are positive, and a descent that changes a sign often strays."""
    unknowns = prior.heads.unknowns
    positive = tuple(replace(u, lower=0.0) if u.lower < 0 < u.upper and not u.arguments else u for u in unknowns)
    return [] if positive == unknowns else [Prior(replace(prior.heads, unknowns=positive), signals, prior.population)]


def _finalists(shooting: Shooting, guess: np.ndarray, which: np.ndarray, heads: Heads, effort: int) -> np.ndarray:
    """(finalist, signal, output), filled for the signals `which`."""
    usual = 64 * 2 ** min(len(heads.unknowns) - 1, 3)
    trials, costs = spread_of_values(heads, min(effort * usual, _MOST_TRIALS)), []
    for signal in which:
        variants = np.tile(guess[signal], (len(trials), 1))
        variants[:, : len(heads)] = trials
        squares = [shooting.squares(part, np.full(len(part), signal)) for part in np.split(variants, len(trials) // 32)]
        costs.append(np.nan_to_num(np.log(np.concatenate(squares) + 1e-300).sum(axis=1), nan=1e9))
    ranks = np.argsort(np.sum(costs, axis=0, keepdims=True) if heads.shared.any() else costs, axis=1)
    # The best trials often share one plateau, so some come from further down the list.
    places = _FINALISTS[: 3 if is_linear(shooting.experiment.system, tuple(heads.layout.slices)) else None]
    found = np.zeros((len(places), len(guess), len(heads)))
    found[:, which] = trials[ranks.T[places]]
    return found
