"""Gauss-Newton for maps, without their Jacobian: conjugate gradients on the tangent and the adjoint.

They give the maps' own step, and how the maps would follow each other unknown. Within the span of those directions the
other unknowns have their marginal errors. Draws from the posterior stand in for its traces and variances.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdedsl.estimate.model.forward import NUDGE
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.normal import diagonal
from pdedsl.estimate.optimise.gauss_newton import Optimum
from pdedsl.estimate.optimise.krylov import Explored, orthonormalising, solve_together
from pdedsl.estimate.optimise.map_priors import Edges, Spectrum
from pdedsl.estimate.optimise.posterior import Posterior
from pdedsl.solve.backends.threads import in_order

# Draws take about so many samples in all, within these limits.
_SAMPLES, _DRAWS = 20_000, (2, 8)
# What a solution may miss: of a chi-squared of 1 for an unknown's follower, and of each degree of freedom for the rest.
_FOLLOWING, _STEPPING, _DRAWING = 0.02, 0.002, 0.02
# Of the tangent and the adjoint, for each right-hand side.
_MOST_PRODUCTS = 100
# The share of a draw over which the change of a slope is taken.
_NEAR = 0.1
# A misfit of this many times the scatter of the data is far from their noise.
_FAR = 3


class Following:
    """What is known of one signal's maps."""

    def __init__(self, posterior: Posterior, row: int) -> None:
        self.posterior, self.row, self.rows = posterior, row, np.array([row])
        assert posterior.forward.latents.span
        self.span = posterior.forward.latents.span
        self.spectra = [Spectrum.first(entry, row) for entry in self.span.maps]
        self._denoise()
        self.priors: list[Spectrum | Edges] = list(self.spectra)
        self.count = int(np.clip(_SAMPLES // posterior.counts[row].sum().clip(1), *_DRAWS))
        self.draws = self.followers = np.zeros((0, self.span.centre.shape[1]))
        # With the data's part of the matrix, for a noise of 1.
        self.explored = Explored(self.draws, self.draws)
        # For each map: the share of each band's variance that the data take away, and the sum over its amplitudes.
        self.determined, self.freedom = list[np.ndarray](), np.zeros(len(self.span.maps))
        # Whether maps of coefficients may have edges, and the amplitudes under the other choice once it was tried.
        self.has_edges = False
        self.other: np.ndarray | None = None
        self._free = np.flatnonzero(~posterior.prior.held[: self.span.part.start])

    def _denoise(self) -> None:
        """Wiener's filter, for maps that begin as a noisy frame."""
        for entry, spectrum, place in zip(self.span.maps, self.spectra, self.span.places, strict=True):
            if np.isfinite(noise := entry.noise[self.row]):
                self.span.centre[self.row, place] *= spectrum.variance / (spectrum.variance + noise)

    def amplitudes(self, optimum: Optimum) -> np.ndarray:
        return self.span.amplitudes(optimum.unknowns[self.rows], self.rows)[0]

    def update_priors(self, optimum: Optimum) -> None:
        noise = np.maximum(self.posterior.experiment.noise, SOLVER_LEVEL * self.posterior.experiment.spread)[self.row]
        is_far = bool((self.posterior.variance[self.row] > (_FAR * noise) ** 2).any())
        for k, (entry, own) in enumerate(self.span.split(self.amplitudes(optimum)) if self.determined else ()):
            if entry.is_coefficient and self.has_edges:
                self.priors[k] = Edges.around(entry, own, self.freedom[k])
            else:
                self.priors[k] = self.spectra[k] = self.spectra[k].updated(own, self.determined[k], is_far)

    def precision_times(self, amplitudes: np.ndarray) -> np.ndarray:
        parts = [
            prior.times(amplitudes[..., place]) for prior, place in zip(self.priors, self.span.places, strict=True)
        ]
        return np.concatenate(parts, axis=-1)

    def renew(self, optimum: Optimum) -> np.ndarray:
        """Turns the span to this point. Gives what each draw adds to the samples."""
        posterior, rows, unknowns, here = (
            self.posterior,
            self.rows,
            optimum.unknowns[self.rows],
            self.amplitudes(optimum),
        )
        problem, free = _Problem(self, unknowns[0]), self._free
        residuals = (posterior.target[rows] - posterior.predictions(unknowns, rows))[0]
        # Independent moves of one error each, so that a trade-off is followed as closely as its parts.
        units = _independent(posterior, optimum, self.row, free)
        columns = posterior.jacobians(unknowns, rows)[0]
        moves = np.zeros((len(units), unknowns.shape[1]))
        moves[:, free] = units
        pulls = problem.each(lambda k: problem.pulled(residuals if k < 0 else moves[k] @ columns), range(-1, len(free)))
        pulls[0] -= self.precision_times(here)
        scale, rough = max(1.0, self.freedom.sum()), 0.01 if len(self.draws) else 0.05
        enough = np.r_[max(0.2, _STEPPING * scale), [_FOLLOWING / posterior.prior.sharing.members] * len(free)]
        solutions = problem.solve(pulls, enough, np.r_[rough, [1e-3 * rough] * len(free)], self.count)
        step, followers, self.draws = np.split(solutions, [1, 1 + len(free)])
        self.followers = -np.linalg.solve(units, followers) if len(free) else followers
        effects = problem.each(lambda draw: problem.linear.tangent(draw), self.draws)
        self._count_freedom(problem, effects)
        self._turn(optimum, here, np.vstack([step, followers]))
        return effects

    def go_back(self, optimum: Optimum, unknowns: np.ndarray, amplitudes: np.ndarray) -> None:
        """To an earlier point. The span stays parallel."""
        optimum.unknowns[self.row] = unknowns
        self.span.centre[self.row] += amplitudes - self.amplitudes(optimum)
        self.posterior.relabel(self.row, np.nan * unknowns, unknowns)

    def more_draws(self, unknowns: np.ndarray, count: int) -> np.ndarray:
        """(draw, amplitude): independent errors of the maps, where the other unknowns are known."""
        if len(self.draws) < count:
            self.draws = _Problem(self, unknowns).solve(self.draws[:0], np.zeros(0), np.zeros(0), count)
        return self.draws

    def _count_freedom(self, problem: _Problem, effects: np.ndarray) -> None:
        posterior, self.determined = self.posterior, []
        squares = [np.einsum("km,km->k", effect, posterior.weighed(effect, self.row)) for effect in effects]
        posterior.absorbed[self.row] = np.minimum(np.mean(squares, axis=0), posterior.counts[self.row] - 1).clip(0)
        for spectrum, place in zip(self.spectra, self.span.places, strict=True):
            # Were the amplitudes independent, this would be exact. The draws tell by how much it is too large.
            information, of_noise = problem.information[place], problem.of_noise[:, place]
            alone = (of_noise + problem.of_prior[:, place]) / (information + 1 / spectrum.variance)
            most = spectrum.bands.means(1 / (1 + 1 / (information * spectrum.variance))).clip(1e-9, 1 - 1e-9)
            excess = spectrum.bands.means((alone - self.draws[:, place]) * of_noise)
            self.determined.append((most - excess).clip(most / 30, most))
        shares = [(self.draws * problem.of_noise)[:, place].sum(axis=1).mean() for place in self.span.places]
        self.freedom = posterior.absorbed[self.row].sum() * np.clip(shares, 1, None) / np.clip(shares, 1, None).sum()

    def _turn(self, optimum: Optimum, here: np.ndarray, directions: np.ndarray) -> None:
        """Orthonormal under the prior, about the point of their span where that is least."""
        span, latents = self.span, self.posterior.forward.latents
        found = orthonormalising(directions @ self.precision_times(directions).T) @ directions
        span.directions[self.row], span.directions[self.row, : len(found)] = 0, found
        place = span.directions[self.row] @ self.precision_times(here)
        span.centre[self.row] = here - place @ span.directions[self.row]
        latents.size[self.row, span.part] = span.sizes(span.directions[self.row], self.row)
        before, optimum.unknowns[self.row, span.part] = optimum.unknowns[self.row].copy(), place
        self.posterior.relabel(self.row, before, optimum.unknowns[self.row])

    def volume_slopes(self, optimum: Optimum, effects: np.ndarray) -> dict[int, np.ndarray]:
        """By the place of each constant: the slope of the volume that the data leave to the maps; see `volume`."""
        posterior, span, rows, unknowns = self.posterior, self.span, self.rows, optimum.unknowns[self.rows]
        places = np.array(list(posterior.prior.heads.constants.values()), int)
        if not len(places):
            return {}
        moves = np.eye(unknowns.shape[1])[places]
        followers = self.followers[np.searchsorted(self._free, places)]
        moves[:, span.part] = self.precision_times(followers) @ span.directions[self.row].T
        lengths = abs(moves / posterior.forward.scales(unknowns, rows)).max(axis=1) / NUDGE
        level, slopes = np.einsum("pi,kim->kmp", moves, posterior.jacobians(unknowns, rows)[0]), []
        for draw, effect in zip(self.draws[: len(effects)], effects, strict=True):
            forward, centre = copy.copy(posterior.forward), span.centre.copy()
            centre[self.row] += _NEAR * draw
            forward.latents = copy.copy(forward.latents)
            forward.latents.span = replace(span, centre=centre)
            moved = forward.jvp(unknowns, rows, (moves / lengths[:, None])[None], lengths[None])[0]
            slopes.append(2 / _NEAR * np.einsum("km,kmp->p", posterior.weighed(effect, self.row), moved - level))
        return dict(zip(places.tolist(), np.mean(slopes, axis=0), strict=True))


class _Problem:
    """The maps' normal equations at one point, with the other unknowns held."""

    def __init__(self, following: Following, unknowns: np.ndarray) -> None:
        self.following, self.posterior, self.row = following, following.posterior, following.row
        self.linear = self.posterior.forward.linearised(unknowns, self.row)

    @staticmethod
    def each(work: Callable[..., np.ndarray], items: np.ndarray | range) -> np.ndarray:
        return np.array(list(in_order(work, list(items), len(items))))

    def pulled(self, samples: np.ndarray) -> np.ndarray:
        return self.linear.adjoint(self.posterior.weighed(samples, self.row))

    def solve(self, rhs: np.ndarray, enough: np.ndarray, share: np.ndarray, count: int) -> np.ndarray:
        """For these right-hand sides, and then for so many draws of the noise and the prior, which stay the same."""
        following, span = self.following, self.following.span
        randoms = [np.random.default_rng([self.row, k]) for k in range(count)]
        self.of_noise = self.each(
            lambda k: self.linear.adjoint(self.posterior.noise_pull(self.row, randoms[k])), range(count)
        )
        self.of_prior = np.array(
            [np.concatenate([prior.pull(random) for prior in following.priors]) for random in randoms]
        )
        pairs = zip(following.spectra, span.places, strict=True)
        self.information = np.concatenate([s.bands.spread(s.bands.means(self.of_noise[:, at] ** 2)) for s, at in pairs])
        self.information = np.nan_to_num(self.information) + 1e-200
        parts = [
            (at, p.preconditioner(self.information[at])) for p, at in zip(following.priors, span.places, strict=True)
        ]

        def times(directions: np.ndarray) -> np.ndarray:
            return self.each(lambda d: self.pulled(self.linear.tangent(d)), directions) + following.precision_times(
                directions
            )

        def precondition(residuals: np.ndarray) -> np.ndarray:
            return np.hstack([own(residuals[:, at]) for at, own in parts])

        rhs, first = np.vstack([rhs, self.of_noise + self.of_prior]), np.vstack([following.followers, following.draws])
        enough = np.append(enough, [_DRAWING * max(1.0, following.freedom.sum())] * count)
        share = np.append(share, [0 if following.freedom.any() else _DRAWING] * count)
        (basis, images), scale = following.explored, 1 / self.posterior.variance[self.row].sum()
        improved = (
            Explored(basis, scale * images + following.precision_times(basis)).improving(precondition)
            if len(basis)
            else precondition
        )
        solutions, found = solve_together(
            times, improved, np.nan_to_num(rhs), first, enough, share, _MOST_PRODUCTS * len(rhs)
        )
        # A solve that took few more products than it had rows has nothing to teach.
        if len(found.basis) > max(len(basis) / 2, 5 * len(rhs)):
            following.explored = Explored(found.basis, (found.images - following.precision_times(found.basis)) / scale)
        return solutions


def _independent(posterior: Posterior, optimum: Optimum, row: int, free: np.ndarray) -> np.ndarray:
    """(move, free unknown), each of one standard error or of the unknown's size."""
    rows, unknowns = np.array([row]), optimum.unknowns[[row]]
    matrix = optimum.normal[rows].weighed(posterior.variance[rows])[0] + posterior.prior.equations(unknowns, rows)[0]
    diagonal(matrix)[:, free] += posterior.forward.sizes(unknowns, rows)[:, free] ** -2.0
    covariance = replace(posterior.prior.sharing, members=1).solve(matrix, 0 * unknowns, posterior.prior.held)[1][0]
    errors = np.sqrt(np.diag(covariance)[free])
    strengths, axes = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(errors, errors))
    return (axes * np.sqrt(strengths.clip(1e-12))).T * errors
