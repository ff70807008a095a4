"""The covariance of all unknowns, from the normal equations at the optimum and what those leave out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pdedsl.estimate.normal import diagonal, log_determinant, outer
from pdedsl.estimate.optimise.priors import VAGUE
from pdedsl.estimate.optimise.refinement import Fit

# No interval claims more than this accuracy of the solution, relative to its spread.
_LEAST_ERROR = 1e-7
_Z = float(special.ndtri(0.975))
# A bias under this many standard errors is not worth a Jacobian for each constant.
_SLIGHT = 0.25


@dataclass(frozen=True)
class Uncertainty:
    """For some rows of a fit."""

    covariance: np.ndarray
    # That of the posterior as it was maximised: without the equation's error, or anything else that widens intervals.
    laplace: np.ndarray
    # The standard errors that a 95% interval spans on each side; NaN where the noise cannot be told.
    quantile: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(diagonal(self.covariance).clip(0))


def uncertainty_of(fit: Fit, rows: np.ndarray) -> Uncertainty:
    posterior, prior, heads, unknowns = (
        fit.posterior,
        fit.posterior.prior,
        fit.experiment.heads,
        fit.optimum.unknowns[rows],
    )
    sharing, (matrix, gradient) = prior.sharing, fit.optimum.normal[rows].weighed(posterior.variance[rows])

    def solved(cautious: bool) -> tuple[np.ndarray, np.ndarray]:
        belief = prior.equations(unknowns, rows, cautious)
        diagonal(belief[0])[:, : len(heads)] += (VAGUE**2 * heads.magnitudes(unknowns)) ** -2.0 * ~heads.in_function
        return sharing.solve(matrix + belief[0], gradient + belief[1], prior.held)

    step, laplace = solved(cautious=False)
    covariance = laplace
    if fit.determined[rows].any():
        # The evidence leaves the priors in doubt, and a rougher one would give other values and wider intervals.
        other, covariance = solved(cautious=True)
        covariance = covariance + outer(other - step)

    # An error as large as the one that is seen may mimic any unknown, and so counts in full against each.
    strained = laplace @ fit.optimum.normal[rows].weighed(posterior.variance[rows] / strain_of(fit, rows))[0] @ laplace
    added, freedom = _from_held(fit, rows, matrix, laplace), sharing.total(fit.optimum.freedom[rows].sum(axis=1))
    places = {row: k for k, row in enumerate(rows.tolist())} if posterior.noises else {}
    for (row, _), noise in posterior.noises.items():
        if (k := places.get(row)) is not None:
            freedom[k] = min(freedom[k], sharing.members * noise.freedom)
            added[k] += 0 if noise.excess is None else laplace[k] @ noise.excess @ laplace[k]
    # An error of the equation is the same in all signals, so sharing an unknown does not average it away.
    covariance = covariance + added + strained + sharing.from_others(laplace, added + sharing.members * strained)
    is_stated = (posterior.variance[rows] <= posterior.stated[rows] ** 2 * (1 + 1e-9)).all(axis=1)
    quantile = np.where(freedom < 0.5, np.nan, special.stdtrit(freedom.clip(1), 0.975))
    quantile[is_stated | np.isfinite(posterior.stated[rows]).all(axis=1) & (freedom < 3)] = _Z
    return Uncertainty(covariance, laplace, quantile)


def strain_of(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """(row, channel): the chi-squared of the equation's error and the solver's."""
    posterior, spread, weight = fit.posterior, fit.experiment.spread[rows], fit.posterior.weight[rows]
    variance, shares = posterior.variance[rows], np.hypot(fit.grid_error[rows, None] / 2, _LEAST_ERROR)
    per_error = np.einsum("skm,skm->sk", weight, weight) * spread**2 / variance
    squares = per_error * (shares**2 + fit.pattern[rows] ** 2)
    for k, row in enumerate(rows.tolist() if posterior.noises else ()):
        for channel in range(squares.shape[1]):
            if noise := posterior.noises.get((row, channel)):
                squares[k, channel] = per_error[k, channel] * shares[k, 0] ** 2 + noise.strain
    return squares + 1e-100


def _from_held(fit: Fit, rows: np.ndarray, matrix: np.ndarray, laplace: np.ndarray) -> np.ndarray:
    """What the doubt about unknowns that the fit held at 0 adds to the covariance."""
    prior, added = fit.posterior.prior, np.zeros(matrix.shape)
    for part, block in (entry for entry in prior.blocks if entry[1].is_held):
        deviations = diagonal(prior.precision[rows])[:, None, part] ** -0.5
        pull = -matrix[:, :, part] * deviations
        if block.prior == "trained" and prior.population and (leeway := fit.experiment.felt_leeway):
            pull[:, : len(prior.heads)] += prior.population.precision @ leeway.drift.T
        shift = laplace @ pull
        shift[:, part] = np.eye(len(block)) * deviations
        added += shift @ shift.swapaxes(1, 2)
    return added


def marginal_shift(fit: Fit, rows: np.ndarray, laplace: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """From the joint optimum to where the constants are likeliest with the smooth functions integrated out.

    The joint optimum favours constants under which those come out smooth, and more signals do not cure that. Laplace's
    approximation adds the volume that the data leave to the functions, whose slope this measures.
    """
    posterior, prior, heads, sharing = (
        fit.posterior,
        fit.posterior.prior,
        fit.experiment.heads,
        fit.posterior.prior.sharing,
    )
    unknowns, is_smooth = fit.optimum.unknowns[rows], np.zeros(laplace.shape[1], bool)
    for part in [part for part, _ in prior.functions] + [
        part for part, block in prior.blocks if block.prior in ("flat", "smooth")
    ]:
        is_smooth[part] = fit.determined[rows, part].any()
    shift, places = (
        np.zeros(unknowns.shape),
        [k for k in heads.constants.values() if heads.shared[k] or sharing.members == 1],
    )
    if not is_smooth.any() or not places:
        return shift
    errors, scales = np.sqrt(diagonal(laplace).clip(1e-300)), posterior.forward.scales(unknowns, rows)
    modes = sharing.total(fit.determined[rows][:, is_smooth & (~sharing.shared | (sharing.members == 1))].sum(axis=1))
    relative = (errors / scales)[:, places]
    is_biased = (relative * modes[:, None] > 2 * _SLIGHT) & (relative < 1) & ~is_open[:, places]
    if not len(some := np.flatnonzero(sharing.any(is_biased.any(axis=1)))):
        return shift
    is_free = ~prior.held & ~np.isin(np.arange(len(is_smooth)), list(heads.constants.values()))
    is_free &= ~sharing.shared | (sharing.members == 1)
    is_flat, others = is_free & ~is_smooth, posterior.copies(rows[some])

    @np.errstate(all="ignore")
    def volume(points: np.ndarray) -> np.ndarray:
        everyone = np.arange(len(some))
        matrix = others.linearise(points, everyone, near=0).weighed(others.variance)[0]
        matrix = matrix + others.prior.equations(unknowns[some], everyone)[0]
        whole, flat = (log_determinant(matrix[:, kept][:, :, kept]) for kept in (is_free, is_flat))
        return sharing.total(whole - flat)

    level, left = volume(unknowns[some]), laplace[some]
    for place in places:
        # Each move is one standard error, and independent of those before it.
        move = left[:, place] / np.sqrt(left[:, place, place].clip(1e-300))[:, None]
        left = left - outer(move)
        share = np.minimum(1, 0.05 / (abs(move) / scales[some])[:, places].max(axis=1).clip(1e-300))
        slope = (volume(heads.clipped(unknowns[some] + share[:, None] * move)) - level) / share
        limit = 2 * np.sqrt(sharing.members)
        shift[some] -= np.nan_to_num(slope / 2).clip(-limit, limit)[:, None] * move * ~is_open[some, place, None]
    return shift
