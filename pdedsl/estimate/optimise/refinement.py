"""From a guess to the optimum. Between optimisations the grid, the priors and the noise model are chosen anew."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pdedsl import progress
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.forward import Forward
from pdedsl.estimate.model.heads import MOST_KNOTS
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.model.measurements import MOSTLY_NOISE, SOLVER_LEVEL
from pdedsl.estimate.model.runs import LatentsOfRuns, Runs, latents_of
from pdedsl.estimate.normal import eliminate
from pdedsl.estimate.optimise.following import Following
from pdedsl.estimate.optimise.gauss_newton import Optimum, minimise, minimise_from_afar, take_misfit_as_noise
from pdedsl.estimate.optimise.many_starts import has_many_starts, with_fresh_jacobians
from pdedsl.estimate.optimise.map_rounds import settle_maps
from pdedsl.estimate.optimise.posterior import Posterior
from pdedsl.estimate.optimise.priors import Population, function_modes
from pdedsl.estimate.optimise.reweighing import reweigh
from pdedsl.estimate.optimise.smoothness import maximise_evidence
from pdedsl.estimate.optimise.volume import tilt_by_volume

# By number of axes: the least error that a grid is asked for, as a share of the data's spread.
_TIGHTEST = {1: 2e-5, 2: 1e-4, 3: 3e-4}
# A change of the objective that gains less than this in chi-squared moves no unknown by its standard error.
_SETTLED = 1.0
_ROUNDS, _TILTS = 8, 3
# The pattern, as a share of the data's spread, from which the equation misses their shape.
MISFIT = 0.2
# A function wants more modes where the roughest quarter of them hold this many degrees of freedom.
_UNRESOLVED = 0.3
# The chance that such modes, where they have no prior, seem to be more than noise.
_CHANCE = 1e-3


class Detail(NamedTuple):
    """Multiples of the usual number of modes, or for each signal whether it wants more."""

    latents: float = 1
    functions: float = 1


@dataclass(frozen=True, eq=False)
class Fit:
    """Of all signals of one experiment. Where `windows` is set, they are stretches of one that begin at those times."""

    posterior: Posterior
    optimum: Optimum
    detail: Detail
    predicted: np.ndarray
    # As shares of the data's spread, for each signal: the estimated error of the grid, and for each channel the part
    # of the residual that is no noise.
    grid_error: np.ndarray
    pattern: np.ndarray
    # (signal, unknown), from `maximise_evidence`.
    determined: np.ndarray
    windows: np.ndarray | None = None
    # By signal, if there are any.
    maps: Mapping[int, Following] = field(default_factory=dict)

    @property
    def experiment(self) -> Experiment:
        return self.posterior.experiment

    @cached_property
    def residuals(self) -> np.ndarray:
        """Data less fit, and 0 where a sample has no weight."""
        differences = self.posterior.levelled(self.experiment.values - self.predicted, self.posterior.signals)
        return differences * (self.posterior.weight > 0)

    @cached_property
    def rms(self) -> np.ndarray:
        """(signal, channel)."""
        squares = np.einsum("skm,skm->sk", self.residuals, self.residuals)
        return np.sqrt(squares / np.count_nonzero(self.posterior.weight, axis=2).clip(1))

    @cached_property
    def misfit(self) -> np.ndarray:
        """For each signal, the largest `rms` as a share of the data's spread; infinite if it has no fit."""
        return np.nan_to_num((self.rms / self.experiment.spread).max(axis=1), nan=np.inf, posinf=np.inf)

    @cached_property
    def has_pattern(self) -> np.ndarray:
        return self.pattern.max(axis=1) > np.maximum(SOLVER_LEVEL, 3 * self.grid_error)

    @cached_property
    def is_settled(self) -> np.ndarray:
        return np.isfinite(self.misfit) & (self.optimum.converged | (self.misfit < SOLVER_LEVEL / 10))

    @property
    def is_sound(self) -> np.ndarray:
        return self.is_settled & ~self.has_pattern

    @cached_property
    def _is_mostly_noise(self) -> np.ndarray:
        """For each signal: over all of its samples, or among the highest where the noise rises with the level."""
        found = self.misfit > MOSTLY_NOISE
        for (row, channel), noise in self.posterior.noises.items():
            if "level" in noise.model.kinds:
                level = abs(self.predicted[row, channel])
                is_high = level > level.max() / 2
                found[row] |= np.std(self.residuals[row, channel, is_high]) > MOSTLY_NOISE * level.max() / 2
        return found

    @cached_property
    def _unresolved(self) -> list[tuple[bool, bool, np.ndarray]]:
        """For each latent function: whether it is one of the heads, whether it may have more modes, and for each
        signal whether its roughest ones matter.
        """
        prior, found = self.posterior.prior, []
        for part, counts in prior.functions:
            matters = self.determined[:, _roughest(part, function_modes(counts)[1])].sum(axis=1) > _UNRESOLVED
            can_grow = counts[0] < MOST_KNOTS[len(counts)]
            # A pattern hides from the evidence what more knots would gain.
            found.append((True, can_grow, matters | (self.has_pattern & can_grow)))
        for part, block in prior.blocks:
            places = _roughest(part, block.wavenumbers)
            squares = (self.optimum.unknowns[:, places] ** 2 / self.optimum.variances[:, places].clip(1e-300)).sum(
                axis=1
            )
            matters = self.determined[:, places].sum(axis=1) > _UNRESOLVED
            matters |= (block.prior == "flat") & (squares > special.chdtri(len(places), _CHANCE))
            # The next modes will explain less than these do, which must be a fair part of any pattern.
            matters &= squares > (self.posterior.equation_error / self.posterior.variance).sum(axis=1) / 10
            # Detail that the sensors barely resolve looks like noise until there are modes enough for it.
            matters |= block.can_grow & self._is_mostly_noise
            # And where it lasts from frame to frame, like an error of the equation, which is not yet to be blamed.
            matters |= block.can_grow & (self.pattern.max(axis=1) > MISFIT)
            if block.prior in ("flat", "smooth") or block.can_grow:
                found.append((False, block.can_grow, matters & block.belongs_to(self.posterior.signals)))
        if any(start.is_presumed for _, start in self.posterior.forward.latents.starts):
            found.append((False, True, self.has_pattern))
        return found

    @cached_property
    def wants_more(self) -> np.ndarray:
        """(signal, part of `Detail`): whether the number of modes still matters, and may rise."""
        wants = np.zeros((len(self.misfit), 2), bool)
        for is_head, can_grow, matters in self._unresolved:
            wants[:, int(is_head)] |= can_grow & matters
        return wants & (np.isfinite(self.misfit) & (self.misfit > SOLVER_LEVEL / 3))[:, None]

    def is_at_finest(self, row: int) -> bool:
        """Whether some function may have no more modes, though its roughest ones matter."""
        return any(matters[row] and not can_grow for _, can_grow, matters in self._unresolved)

    def equations_of_heads(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the data alone say of the heads, with the latent functions following them."""
        unknowns, count = self.optimum.unknowns[rows], len(self.experiment.heads)
        matrix, gradient = self.optimum.normal[rows].weighed(self.posterior.variance[rows])
        belief, is_head = self.posterior.prior.equations(unknowns, rows), np.arange(unknowns.shape[1]) < count
        matrix[:, count:] += belief[0][:, count:]
        gradient[:, count:] += belief[1][:, count:]
        return eliminate(matrix, gradient, is_head)


def _roughest(part: slice, wavenumbers: np.ndarray) -> np.ndarray:
    return part.start + np.argsort(wavenumbers)[-max(2, len(wavenumbers) // 4) :]


def forward_model(latents: Latents) -> Forward:
    if isinstance(latents, LatentsOfRuns):
        return Runs(latents, forward_model)
    if latents.experiment.family.steady:
        from pdedsl.estimate.model.steady_solves import SteadySolves

        return SteadySolves(latents)
    from pdedsl.estimate.model.stepping import Stepping

    return Stepping(latents)


def tolerance_for(posterior: Posterior, rows: np.ndarray) -> float:
    """A solver error that could move no coefficient of a typical signal by more than half its standard error."""
    experiment, weight = posterior.experiment, posterior.weight[rows]
    information = np.einsum("skm,skm->sk", weight, weight) * experiment.spread[rows] ** 2 / posterior.variance[rows]
    share = 0.5 * np.median(information.sum(axis=1).clip(1) ** -0.5)
    if experiment.mapped:
        # A map spreads the error over all of its degrees of freedom.
        share *= np.sqrt(max(1.0, posterior.absorbed.sum()))
    patterns = np.zeros(posterior.counts.shape)
    for key, noise in posterior.noises.items():
        patterns[key] = noise.pattern
    # Nor need the solver be far better than the equation is.
    error = np.median((patterns[rows] / experiment.spread[rows]).max(axis=1)) / 10
    return float(
        max(np.clip(share, _TIGHTEST[len(experiment.system.axes)], SOLVER_LEVEL), min(error, 10 * SOLVER_LEVEL))
    )


def refine(
    experiment: Experiment, guess: np.ndarray, population: Population | None, detail: Detail, most_work: float = np.inf
) -> Fit:
    """`guess` holds each signal's heads, and perhaps its latent amplitudes. Past `most_work` it raises `OutOfWork`."""
    latents = latents_of(experiment, detail.latents, follow=True)
    posterior = Posterior(forward_model(latents), population)
    forward, sharing, everyone = posterior.forward, posterior.prior.sharing, posterior.signals
    forward.most_work = most_work
    maps = {row: Following(posterior, row) for row in everyone.tolist()} if latents.span else {}
    unknowns = guess if guess.shape[1] == latents.count else latents.around(guess[:, : len(experiment.heads)])
    posterior.prior.bend_moderately(unknowns, everyone, by_factors=True)
    progress.stage("refining")
    is_steep = bool(posterior.prior.functions and experiment.system.positive) and not experiment.declares_grid
    # On a fine grid a shock makes the misfit a staircase, and a poor guess of a diffusivity makes each solve slow.
    if not maps and (forward.has_shocks or is_steep):
        forward.use_rough_grid(unknowns, everyone)
        posterior.on_new_grids(everyone)
        minimise_from_afar(posterior, rough := Optimum.at(posterior, unknowns), 40)
        unknowns = rough.unknowns
    # A rough guess may need a far finer grid than the answer does, so the first one is loose.
    if maps:
        forward.use_rough_grid(unknowns, everyone)
    else:
        tolerance = max(tolerance_for(posterior, everyone), SOLVER_LEVEL / 3 * (len(everyone) < 4))
        forward.use_grid_for(unknowns, everyone, tolerance, False)
    posterior.on_new_grids(everyone)
    optimum, stated = Optimum.at(posterior, unknowns), latents.weight()
    if posterior.prior.functions or maps:
        take_misfit_as_noise(posterior, optimum, posterior.variance)
    fit = Fit(
        posterior, optimum, detail, np.full(stated.shape, np.nan), np.zeros(len(everyone)), np.zeros(stated.shape[:2]),
        np.zeros(unknowns.shape), maps=maps,
    )  # fmt: skip
    asked, was_weighed = np.full(len(everyone), np.inf), np.zeros(len(everyone), bool)
    pending, is_weighed = everyone, np.zeros(len(everyone), bool)
    for remaining in reversed(range(_ROUNDS)):
        if not len(pending := optimum.usable(posterior.prior, pending)):
            break
        progress.stage("refining")
        # Such a function is left as smooth as it is until it is known how much of the misfit is noise.
        is_early = is_steep and not was_weighed[pending].any() and remaining > 1
        gained = (
            minimise(posterior, optimum, pending)
            if is_early
            else _settle(fit, pending, bool(was_weighed[pending].all()))
        )
        here = optimum.unknowns[pending]
        fit.predicted[pending] = posterior.predictions(here, pending)
        pending, here, gained = (
            array[~sharing.any(np.isnan(fit.predicted[pending, 0, 0]))] for array in (pending, here, gained)
        )
        if not len(pending) or (was_weighed[pending].all() and _lacks_knots(fit, pending)):
            break
        is_outgrown = sharing.any(forward.has_outgrown_grid(here, pending)) & (remaining > 1)
        is_outgrown &= not (is_steep and was_weighed[pending].all())
        is_coarse = is_outgrown.copy()
        tolerance, weight = tolerance_for(posterior, pending), stated[pending]
        weight *= experiment.weight_factors(fit.predicted[pending], pending)
        is_waiting = np.zeros(len(pending), bool)
        if len(some := np.flatnonzero(~is_coarse)):
            trust = _measure_grid(fit, pending[some])
            weight[some] *= trust
            is_finer = (fit.grid_error[pending] > 2 * tolerance) & (1.5 * tolerance < asked[pending]) & (remaining > 1)
            # The first choice of the noise tells how fine a grid is worth its cost.
            is_coarse |= is_finer & (
                was_weighed[pending] | ((fit.grid_error[pending] < 3 * SOLVER_LEVEL) & (not is_steep))
            )
            is_waiting = is_finer & ~is_coarse
        # The noise is chosen once the grid is right, and again for as long as that moves the fit.
        is_due = ~sharing.any(is_coarse) & sharing.any(~is_weighed[pending] | (gained > _SETTLED)) & (remaining > 0)
        is_changed = np.zeros(len(pending), bool)
        if is_due.any():
            rows = pending[is_due]
            is_changed[is_due], fit.pattern[rows] = reweigh(
                posterior, optimum, rows, weight[is_due], fit.grid_error[rows]
            )
            is_weighed[rows] = was_weighed[rows] = True
        if is_coarse.any():
            progress.stage("refining the grid")
            rows, is_final = pending[is_coarse], not is_outgrown.any()
            forward.use_grid_for(here[is_coarse], rows, tolerance, is_final)
            posterior.on_new_grids(rows)
            asked[rows], is_weighed[rows] = tolerance if is_final else np.inf, False
        if len(changed := pending[is_coarse | is_changed]):
            optimum.linearise(posterior, changed)
        pending = pending[sharing.any(is_coarse | is_changed | is_waiting | is_early)]
    if experiment.family.derived and len(rows := optimum.usable(posterior.prior, everyone)):
        # A derived quantity's error may be a small difference of large ones, so all slopes must be of one point.
        posterior.forget()
        optimum.linearise(posterior, rows)
    for key, noise in posterior.noises.items():
        fit.pattern[key] = noise.pattern
    fit.pattern[:] /= experiment.spread
    forward.most_work = np.inf
    return fit


def _lacks_knots(fit: Fit, rows: np.ndarray) -> bool:
    """Whether the data determine most of some function's roughest modes. The fit is then not worth finishing."""
    growing = [(part, counts) for part, counts in fit.posterior.prior.functions if counts[0] < MOST_KNOTS[len(counts)]]
    shares = [fit.determined[rows][:, _roughest(part, function_modes(n)[1])].mean(axis=1) for part, n in growing]
    misfit = fit.optimum.normal.squares[rows] / fit.posterior.counts[rows].clip(1) / fit.experiment.spread[rows] ** 2
    return bool(shares) and bool(((np.max(shares, axis=0) > 0.5) & (misfit.max(axis=1) > SOLVER_LEVEL**2)).all())


def _settle(fit: Fit, rows: np.ndarray, knows_noise: bool) -> np.ndarray:
    """Alternates between the optimum and the evidence. Gives how much each row gained."""
    posterior, optimum, prior = fit.posterior, fit.optimum, fit.posterior.prior
    if fit.maps:
        return settle_maps(posterior, optimum, fit.maps, rows, fit.determined)
    moves_all = prior.is_adaptive or prior.population is not None or posterior.counts.shape[1] > 1
    gained, pending = minimise(posterior, optimum, rows), np.arange(len(rows))
    before = np.full(len(rows), np.inf)
    for turn in range(_ROUNDS):
        fit.determined[rows[pending]] = maximise_evidence(posterior, optimum, rows[pending])
        if not len(pending := pending[moves_all | prior.sharing.any(fit.determined[rows[pending]].any(axis=1))]):
            break
        if knows_noise and _lacks_knots(fit, rows):
            break
        if turn < _TILTS:
            tilt_by_volume(posterior, optimum, rows[pending], fit.determined[rows[pending]])
        more = minimise(posterior, optimum, rows[pending])
        gained[pending] += more
        # A nonlinear model's evidence can swing between two priors for ever, though neither fits clearly better.
        goes_on = (more > _SETTLED) & ((more < before[pending] / 2) | (turn < 2))
        before[pending] = np.minimum(more, before[pending])
        if not len(pending := pending[goes_on]):
            break
    if has_many_starts(posterior, optimum):
        gained += with_fresh_jacobians(posterior, optimum)
    # The evidence takes the linearised step for granted. Where a fit could not take it, it has not settled.
    squares = optimum.normal.squares[rows]
    freedom = optimum.freedom[rows].clip(1)
    # A pooled variance is not a signal's own, which may exceed it by chance.
    allowed = (
        2 * freedom if prior.sharing.members == 1 else np.maximum(2 * freedom, special.chdtri(freedom, _CHANCE**2))
    )
    is_short = squares > allowed * posterior.variance[rows] + posterior.resolution[rows]
    if is_short.any() and not prior.held.any():
        posterior.variance[rows] = np.where(is_short, squares / freedom, posterior.variance[rows])
        optimum.converged[rows] &= ~is_short.any(axis=1)
    return gained


def _measure_grid(fit: Fit, rows: np.ndarray) -> np.ndarray | float:
    """Sets the grid's error. Gives each sample's weight, which is under 1 where the solver's doubt outweighs noise."""
    experiment, forward, unknowns = fit.experiment, fit.posterior.forward, fit.optimum.unknowns[rows]
    doubt, spread = forward.doubt(unknowns, rows), experiment.spread[rows]
    noise = np.maximum(experiment.noise[rows], SOLVER_LEVEL * spread)[..., None]
    trust = 1.0 if doubt is None else 1 / np.sqrt(1 + doubt / noise**2)
    errors = forward.grid_error(unknowns, rows, fit.predicted[rows]) * trust * experiment.weight[rows]
    counts = np.count_nonzero(experiment.weight[rows], axis=2).clip(1)
    shares = np.sqrt(np.einsum("skm,skm->sk", errors, errors) / counts) / np.fmax(
        spread, fit.predicted[rows].std(axis=2)
    )
    fit.grid_error[rows] = np.nan_to_num(shares.max(axis=1), nan=1.0)
    return trust
