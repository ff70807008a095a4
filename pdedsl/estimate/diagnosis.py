"""Intervals, and whether a fit can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from pdedsl.estimate.identifiability import anchor_notes, bound_notes, combination_note, is_vague, open_functions
from pdedsl.estimate.least_squares import Reduced, invert, solve_shared, times
from pdedsl.estimate.profiles import Profile, shared_bias, shortfall
from pdedsl.estimate.refine import SOLVER_LEVEL, Refined, declared_grid_error
from pdedsl.estimate.residuals import Correlation, autocorrelation, correlation, exceeds_stated, inflation
from pdedsl.estimate.results import Status
from pdedsl.estimate.sensitivity import NUDGE, slopes
from pdedsl.estimate.sensor_notes import are_clustered, offset_note, outlier_note
from pdedsl.estimate.weak import has_weak_form

# No interval claims more than this accuracy of the solution, relative to its spread.
_LEAST_ERROR = 1e-7
# A coarse declared grid excuses a pattern up to this share of the data's spread.
_MOST_EXCUSED = 0.03
# Correlation in time passes for a sensor's noise up to this share.
_MOST_COLOURED = 0.15

_SEARCHED = "or the search missed the best values; bounds such as `unknown a in [1, 100]` guide it"
_UNRESOLVED = (
    "the solver's grid did not converge; shrink the domain to what matters, or declare a grid, as in `2000 cells`"
)


@dataclass
class Diagnosis:
    """For each signal."""

    status: list[Status]
    notes: list[list[str]]
    rms: np.ndarray
    # Of all unknowns, and the standard errors that a 95% interval spans on each side.
    covariance: np.ndarray
    reach: np.ndarray
    undetermined: list[set[str]]
    # Whether the data contradict the population that the model was trained on.
    surprising: np.ndarray
    # The data's own normal equations for the heads.
    reduced: Reduced | None = None
    # Of a declared grid, relative to the data's spread.
    grid_error: float = 0.0


def diagnose(refined: Refined) -> Diagnosis:
    experiment, shooting, optimum, prior = refined.experiment, refined.shooting, refined.optimum, refined.prior
    heads, signals, size = experiment.heads, len(experiment), optimum.unknowns.shape[1]
    good = np.flatnonzero(~optimum.failed & np.isfinite(refined.residuals.sum(axis=(1, 2))))
    failure = "the solver blew up from every first guess; a term may be missing or have the wrong sign"
    result = Diagnosis(
        ["blew_up"] * signals,
        [[failure] for _ in range(signals)],
        np.full(signals, np.nan),
        np.full((signals, size, size), np.nan),
        np.full(signals, np.nan),
        [set(heads.layout.slices) for _ in range(signals)],
        np.zeros(signals, bool),
    )
    if not len(good):
        return result
    used, variance, spread = shooting.weight[good] > 0, optimum.variance[good], experiment.spread[good]
    residuals, counts = refined.residuals[good] * used, used.sum(axis=2).clip(1)
    squares = np.einsum("skm,skm->sk", residuals, residuals)
    result.rms[good] = np.sqrt(squares.sum(axis=1) / counts.sum(axis=1))
    weighted = residuals * shooting.weight[good]
    linked = correlation(
        weighted / np.sqrt((weighted**2).sum(axis=2, keepdims=True) / counts[..., None] + 1e-300), refined.neighbours
    )
    result.grid_error = grid_error = declared_grid_error(refined)
    if refined.trust is not None:
        squares = ((residuals * refined.trust[good]) ** 2).sum(axis=2)
    level = (squares / counts / spread**2).max(axis=1)
    linked.pattern[:] = np.where(linked.share * level > _MOST_COLOURED**2, linked.share, linked.pattern)
    pattern = np.sqrt(linked.pattern * level)
    misfit = pattern > np.maximum(np.clip(grid_error, SOLVER_LEVEL, _MOST_EXCUSED), 3 * refined.error[good])
    # A solver's error, ours or the data's, is as correlated as can be, so all of it counts against every coefficient.
    systematic = np.maximum(np.maximum(refined.error[good] / 2, pattern * ~misfit), _LEAST_ERROR)
    effective = variance * linked.inflation[:, None] + counts * (systematic[:, None] * spread) ** 2
    unknowns = optimum.unknowns[good]
    result.reduced = reduced = Reduced.of(optimum.normal, good, effective, unknowns, shooting.nuisance_precision[good])
    precision = prior.precision(good, len(good))
    of_heads = solve_shared(reduced.matrix + precision, reduced.gradient, heads.shared)[1]
    result.covariance[good] = reduced.covariance(of_heads)
    widening = _narrow(refined, result.covariance, good, linked)
    covariance = result.covariance[good, : len(heads), : len(heads)]
    result.reach[good] = special.stdtrit(
        np.maximum((shooting.counts[good].sum(axis=1) - size) / linked.inflation, 2), 0.975
    )
    values = unknowns[:, : len(heads)]
    if prior.population:
        gap = values - prior.mean
        tension = np.einsum("si,si->s", gap, times(precision, gap))
        pull = np.einsum(
            "si,si->s", reduced.gradient, times(invert(reduced.matrix + 1e-3 * precision), reduced.gradient)
        )
        # A wrong prior leaves correlated residuals, which must not excuse it.
        result.surprising[good] = tension + pull * linked.inflation > special.chdtri(len(heads), 1e-3)

    errors = np.sqrt(np.einsum("sii->si", covariance).clip(0))
    vague = is_vague(values, errors, covariance, heads)
    at_bound = (np.minimum(values - heads.lower, heads.upper - values) <= 1e-3 * np.minimum(heads.size, errors)).any(
        axis=1
    )
    dropped = (experiment.weight[good] > 0) & ~used
    left_open, anchored = open_functions(heads), anchor_notes(heads)
    exceeds = exceeds_stated((weighted**2).sum(axis=2), counts, experiment.stated[good])
    for row, signal in enumerate(good.tolist()):
        notes = anchored.copy()
        status: Status = "ok"
        result.undetermined[signal] = set()
        if dropped[row].any():
            notes.append(outlier_note(refined, dropped[row], signal))
            if are_clustered(refined, dropped[row]):
                status = "misfit"
                notes.append("the outliers crowd into one region, so they look like a feature that the equation misses")
        if experiment.sensor_offsets:
            notes.append(offset_note(refined, signal))
        if at_bound[row]:
            pull = abs(reduced.gradient[row]) * errors[row]
            notes += bound_notes(heads, values[row], errors[row])
            stuck = np.minimum(values[row] - heads.lower, heads.upper - values[row]) <= 1e-3 * np.minimum(
                heads.size, errors[row]
            )
            if (
                not heads.shared.any()
                and (pull * stuck > 4).any()
                and result.rms[signal] > SOLVER_LEVEL * spread[row].min()
            ):
                status = "misfit"
                notes.append("the data ask for a value well beyond the bound")
        if misfit[row]:
            status = "misfit"
            notes.append(
                f"the model is strained: {linked.pattern[row]:.0%} of the residual's variance is a pattern, not noise, "
                "so a term or a boundary condition may be missing; the intervals are widened"
            )
            notes += [_SEARCHED] * (bool(len(heads)) and not has_weak_form(experiment))
        elif exceeds[row] and result.rms[signal] > max(SOLVER_LEVEL, 3 * refined.error[signal]) * spread[row].min():
            status = "misfit"
            notes.append("the residual is far larger than the stated standard deviations")
        elif linked.inflation[row] > 1.5 and result.rms[signal] > SOLVER_LEVEL * spread[row].min():
            notes.append(f"the residuals are correlated; the intervals are widened up to {widening[row]:.1f} times")
        if grid_error > SOLVER_LEVEL and pattern[row] > SOLVER_LEVEL:
            notes.append(
                f"the declared grid is off by about {grid_error:.1%}, which may explain the residual; "
                "refine or remove it"
            )
        settled = optimum.converged[signal] or result.rms[signal] < SOLVER_LEVEL / 10 * spread[row].min()
        if not settled or refined.error[signal] > max(10 * SOLVER_LEVEL, result.rms[signal] / spread[row].max()):
            status = "not_converged"
            notes.append(_UNRESOLVED if settled else "the fit did not settle")
        # A fit that explains little determines little, but then the misfit is the news.
        if vague[row].any() and not (misfit[row] and pattern[row] > 0.1):
            status = "unidentifiable"
            result.undetermined[signal] = {name for name, part in heads.layout.slices.items() if vague[row, part].any()}
            notes.append(combination_note(heads, result.undetermined[signal], values[row], covariance[row]))
        if left_open:
            status = "unidentifiable" if status == "ok" else status
            result.undetermined[signal] |= set(left_open)
            notes += left_open.values()
        result.status[signal], result.notes[signal] = status, notes
    trusted = np.array([result.status[signal] == "ok" for signal in good])
    if not heads.shared.any() or len(good) == 1:
        _widen_weak(Profile(refined, good, effective).select(trusted), result)
    elif trusted.mean() > 0.5:
        _move_shared(Profile(refined, good, effective), result)
    if leeway := shooting.nuisance.leeway:
        normal = np.einsum("skij,sk->sij", optimum.normal.matrix[good], 1 / effective)
        belief = precision if prior.population else None
        result.covariance[good] += leeway.owed(normal, reduced, of_heads, belief, bool(heads.shared.any()))
    return result


def _widen_weak(profile: Profile, result: Diagnosis) -> None:
    result.covariance[profile.which] += shortfall(
        profile, result.covariance[profile.which], result.reach[profile.which]
    )


def _move_shared(profile: Profile, result: Diagnosis) -> None:
    """Takes the bias off the optimum. It is known only roughly, so half of it counts as a standard error."""
    unknowns, which = profile.refined.optimum.unknowns, profile.which
    bias = shared_bias(profile, result.covariance[which])
    unknowns[which] = profile.refined.experiment.heads.clipped(unknowns[which] - bias)
    result.covariance[which] += bias[:, :, None] * bias[:, None, :] / 4


def _narrow(refined: Refined, covariance: np.ndarray, good: np.ndarray, linked: Correlation) -> np.ndarray:
    """Correlated residuals cost a constant less where its own influence on the fit changes sign within their reach.

    Scales `covariance` in place, and gives the largest factor by which each signal's intervals stay widened.
    """
    experiment, shooting, heads = refined.experiment, refined.shooting, refined.experiment.heads
    widening = np.sqrt(linked.inflation)
    constants = [
        heads.layout.slices[u.name].start
        for u in heads.unknowns
        if not u.arguments and not (u.shared and len(good) > 1)
    ]
    noisy = refined.optimum.variance[good].max(axis=1) > (SOLVER_LEVEL * experiment.spread[good].min(axis=1)) ** 2
    for row in np.flatnonzero((linked.inflation > 1.5) & noisy) if constants else ():
        signal = good[row : row + 1]
        unknowns, moves = refined.optimum.unknowns[signal], covariance[signal][:, constants]
        (sizes,) = shooting.sizes(unknowns, signal)
        moves *= NUDGE / abs(moves / sizes).max(axis=2, keepdims=True)
        found = slopes(shooting, unknowns, signal, moves, np.ones(moves.shape[:2]), experiment.sampling)
        influence = np.moveaxis(found[0, experiment.observed], 2, 0)
        influence *= shooting.weight[signal] / np.sqrt(refined.optimum.variance[signal, :, None])
        if np.isfinite(influence).all():
            own = inflation(
                linked.lags[:, :, row, None], autocorrelation(influence, refined.neighbours, linked.lags.shape[1])
            )
            scale = np.ones(len(sizes))
            scale[constants] = np.sqrt(np.minimum(own / linked.inflation[row], 1))
            covariance[signal] *= np.outer(scale, scale)
            widening[row] *= scale[: len(heads)].max()
    return widening
