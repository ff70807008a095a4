"""The covariance of all unknowns, from the normal equations at the optimum and what those leave out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pdedsl.estimate.normal import Z_95, diagonal, outer
from pdedsl.estimate.optimise.many_starts import error_factors, has_many_starts, information_gains
from pdedsl.estimate.optimise.priors import VAGUE, Prior
from pdedsl.estimate.optimise.refinement import Fit

# No interval claims more than this accuracy of the solution, relative to its spread.
_LEAST_ERROR = 1e-7
# A constant's error, as a share of its value, from which it is weakly determined.
_WEAK = 0.25
# A map's prior is alike everywhere. A nonlinear equation weighs some places more, where the map may be smoother or
# rougher than on average, so Laplace's correction has an error of about this share.
_UNEVEN = 0.25


@dataclass(frozen=True)
class Uncertainty:
    """For some rows of a fit."""

    covariance: np.ndarray
    # That of the posterior as it was maximised: without the equation's error, or anything else that widens intervals.
    laplace: np.ndarray
    # The standard errors that a 95% interval spans on each side; NaN where the noise cannot be told.
    quantile: np.ndarray
    # How far the unknowns would go on but for their bounds.
    pull: np.ndarray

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
        covariance = covariance * outer(_factors_of_weak(fit, rows, matrix, covariance))
    if fit.maps and not fit.experiment.system.is_linear:
        covariance = covariance + outer(_UNEVEN * sharing.step(*_pull_of_volume(fit, rows, matrix), prior.held))
    if (is_wave := posterior.is_wave).any():
        # Faint short waves seem to tell much of how fast they run, but the fit may have made them up.
        gains = information_gains(posterior, fit.optimum, rows, is_wave)
        is_constant = np.isin(np.arange(len(is_wave)), list(heads.constants.values()))
        covariance = covariance * outer(np.where(is_constant, gains.clip(1), 1))
    if has_many_starts(posterior, fit.optimum):
        covariance = covariance * outer(error_factors(posterior, fit.optimum, fit.determined))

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
    quantile[is_stated | np.isfinite(posterior.stated[rows]).all(axis=1) & (freedom < 3)] = Z_95
    return Uncertainty(covariance, laplace, quantile, step)


def _pull_of_volume(fit: Fit, rows: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations whose step is how far the volume that the data leave to the maps has moved the unknowns."""
    prior = fit.posterior.prior
    return matrix + prior.equations(fit.optimum.unknowns[rows], rows)[0], prior.tilt[rows] / 2


def _factors_of_weak(fit: Fit, rows: np.ndarray, matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(row, unknown): the priors were chosen at one value of a constant. Where that is weakly determined they would
    differ across its interval, so its error is at least what plain priors give.
    """
    prior, heads, unknowns = fit.posterior.prior, fit.experiment.heads, fit.optimum.unknowns[rows]
    is_weak, factors = diagonal(covariance) > (_WEAK * unknowns) ** 2, np.ones(unknowns.shape)
    is_weak &= np.pad(heads.is_scale & ~heads.in_function, (0, unknowns.shape[1] - len(heads)))
    if is_weak.any() and prior.sharing.members == 1:
        plain = Prior.of(heads, len(fit.experiment), prior.population, prior.blocks)
        plain.bend_moderately(unknowns, rows, by_factors=False)
        variances = diagonal(prior.sharing.solve(matrix + plain.precision[rows], 0 * unknowns, prior.held)[1])
        factors[is_weak] = np.sqrt(np.fmax(1, variances[is_weak] / diagonal(covariance)[is_weak]))
    return factors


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
        added += shift @ shift.swapaxes(1, 2) * block.belongs_to(rows)[:, None, None]
    return added
