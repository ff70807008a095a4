"""Values, intervals and whether they can be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.normal import diagonal, outer
from pdedsl.estimate.optimise.refinement import MISFIT, Fit
from pdedsl.estimate.verdict import notes as words
from pdedsl.estimate.verdict.combinations import combination_note
from pdedsl.estimate.verdict.identifiability import (
    anchor_notes,
    flat_outputs,
    of_other_instruments,
    open_functions,
    scaled_together,
    traded_off,
)
from pdedsl.estimate.verdict.profiles import interval_ends
from pdedsl.estimate.verdict.ridges import beyond_zero
from pdedsl.estimate.verdict.uncertainty import strain_of, uncertainty_of

Status = Literal[
    "ok", "approximate", "misfit", "unidentifiable", "out_of_range", "not_converged", "blew_up", "unchecked"
]
FAILURES = ("not_converged", "blew_up")

# Standard errors by which the data may pull a value past its bound.
_PULL = 4.0
_FEW_TO_CHECK = 20

_UNRESOLVED = (
    "the solver's grid did not converge; shrink the domain to what matters, or declare a grid, as in `2000 cells`"
)


@dataclass(frozen=True)
class Verdict:
    """For each signal of a fit. Those that were not asked about are left as if they had failed."""

    status: list[Status]
    notes: list[list[str]]
    undetermined: list[set[str]]
    covariance: np.ndarray
    # The standard errors that a 95% interval spans on each side.
    quantile: np.ndarray
    # (signal, output, side), which serves the constants.
    intervals: np.ndarray
    # The chi-squared of the equation's error and the solver's.
    strain: np.ndarray


def judge(fit: Fit, rows: np.ndarray | None = None) -> Verdict:
    experiment, prior, (signals, size) = fit.experiment, fit.posterior.prior, fit.optimum.unknowns.shape
    heads, rows = experiment.heads, np.arange(signals) if rows is None or prior.sharing.members > 1 else np.unique(rows)
    failure: Status = "not_converged" if experiment.family.steady else "blew_up"
    cause = "the solver gave no solution from any first guess" if len(heads) else "the solver gave no solution"
    verdict = Verdict(
        [failure] * signals,
        [[f"{cause}; `pdedsl simulate` shows whether the equation has one"]] * signals,
        [set(heads.layout.slices)] * signals,
        np.full((signals, size, size), np.nan),
        np.full(signals, np.nan),
        np.full((signals, len(heads), 2), np.nan),
        strain_of(fit, np.arange(signals)).sum(axis=1) if fit.maps else np.zeros(signals),
    )
    if not len(rows := rows[~prior.sharing.any(np.isinf(fit.misfit[rows]) | fit.optimum.failed[rows])]):
        return verdict

    uncertainty, values = uncertainty_of(fit, rows), fit.optimum.unknowns[rows, : len(heads)]
    laplace, is_misfit = uncertainty.laplace[:, : len(heads), : len(heads)], fit.pattern[rows].max(axis=1) > MISFIT
    is_open = flat_outputs(heads, values, uncertainty.errors[:, : len(heads)] * ~is_misfit[:, None], laplace)
    is_scaled = scaled_together(heads, values, fit.equations_of_heads(rows)[0]) if prior.functions else is_open & False
    reach = interval_ends(fit, rows, uncertainty, ~(is_open | is_scaled) & (fit.is_settled[rows] & ~is_misfit)[:, None])
    is_open |= is_scaled | traded_off(heads, values, reach, laplace) & ~is_misfit[:, None]
    widths = uncertainty.quantile[:, None] * uncertainty.errors[:, : len(heads)]
    is_on_ridge, upward = beyond_zero(fit, rows, widths, ~is_open & fit.is_sound[rows, None])
    is_open, reach[..., 1] = is_open | is_on_ridge, np.maximum(reach[..., 1], upward)
    verdict.covariance[rows], verdict.quantile[rows] = uncertainty.covariance, uncertainty.quantile
    verdict.intervals[rows] = values[..., None] + reach * [-1, 1]
    _hold_other_answers(fit, rows, verdict)

    errors = np.sqrt(diagonal(laplace).clip(0))
    is_stuck = np.minimum(values - heads.lower, heads.upper - values) <= 0.05 * np.minimum(heads.size, errors)
    is_stuck &= fit.optimum.at_bounds(prior, rows)[:, : len(heads)]
    allowed = np.maximum(_PULL * errors, uncertainty.errors[:, : len(heads)])
    is_pulled = (is_stuck & ~heads.in_function & (abs(uncertainty.pull[:, : len(heads)]) > allowed)).any(axis=1)
    anchored, left_open, has_noise = (
        anchor_notes(heads),
        open_functions(heads),
        {row for row, _ in fit.posterior.noises},
    )
    exceeds, is_coarse = (
        _exceeds_stated(fit, rows),
        fit.grid_error[rows] > np.maximum(10 * SOLVER_LEVEL, fit.misfit[rows]),
    )
    # Nor may a grid be so coarse that it would excuse a misfit.
    is_coarse |= (3 * fit.grid_error[rows] > MISFIT) & (not fit.posterior.forward.has_shocks)
    is_sparse = (fit.posterior.counts[rows].sum(axis=1) < _FEW_TO_CHECK) & np.isnan(experiment.stated[rows]).all(axis=1)
    is_plain = fit.is_sound[rows] & ~(is_open | is_stuck | np.isinf(reach).any(axis=2)).any(axis=1)
    strains = prior.stated_cost(fit.optimum.unknowns[rows], rows) * np.where(
        heads.shared[~heads.in_function], prior.sharing.members, 1
    )
    is_plain &= ~(strains > _PULL**2).any(axis=1)
    is_plain &= ~(exceeds | is_coarse | is_sparse | bool(left_open) | experiment.sensor_offsets)
    is_idle = is_open & of_other_instruments(experiment)[rows]
    is_open &= ~is_idle
    for k, row in enumerate(rows.tolist()):
        verdict.status[row], verdict.notes[row], verdict.undetermined[row] = "ok", anchored.copy(), set()
        if is_plain[k] and row not in has_noise:
            continue
        notes = verdict.notes[row]
        _say_noise(fit, row, verdict)
        if is_stuck[k].any():
            notes += words.bound_notes(heads, values[k], is_stuck[k])
        if is_sparse[k]:
            notes.append(_sparse_note(np.isnan(uncertainty.quantile[k])))
        if fit.has_pattern[row]:
            verdict.status[row] = "misfit" if is_misfit[k] else "approximate"
            notes.append(_pattern_note(fit, row, is_misfit[k]))
        elif exceeds[k]:
            verdict.status[row] = "approximate"
            notes.append("the residual is far larger than the stated standard deviations; the intervals follow it")
        for name in (name for name, strain in zip(heads.constants, strains[k], strict=True) if strain > _PULL**2):
            verdict.status[row] = "approximate" if verdict.status[row] == "ok" else verdict.status[row]
            notes.append(f"the data pull {name} far from its prior; one of them is wrong, and the value lies between")
        if is_pulled[k] and fit.misfit[row] > SOLVER_LEVEL:
            verdict.status[row] = "misfit"
            notes.append("the data ask for a value well beyond the bound")
        if is_coarse[k] or not fit.is_settled[row]:
            verdict.status[row] = "not_converged"
            notes.append(_UNRESOLVED if is_coarse[k] else "the fit did not settle")
        # A fit that explains little determines little, but then the misfit is the news.
        if is_open[k].any() and not is_misfit[k]:
            names = {name for name, part in heads.layout.slices.items() if is_open[k, part].any()}
            verdict.status[row], verdict.undetermined[row] = "unidentifiable", names
            if is_scaled[k].any():
                together = " and ".join(name for name, part in heads.layout.slices.items() if is_scaled[k, part].any())
                notes.append(f"the data determine {together} only up to a common factor; fix a source or a flux")
            else:
                notes.append(combination_note(fit, row, names, uncertainty.covariance[k]))
        else:
            notes += words.open_end_notes(
                heads, verdict.intervals[row].clip(heads.lower[:, None], heads.upper[:, None])
            )
        if is_idle[k].any():
            idle = [name for name, place in heads.constants.items() if is_idle[k, place]]
            verdict.undetermined[row] |= set(idle)
            notes.append(f"nothing that this signal measures depends on {', '.join(idle)}")
        if left_open:
            verdict.status[row] = (
                "unidentifiable" if verdict.status[row] in ("ok", "approximate") else verdict.status[row]
            )
            verdict.undetermined[row] |= set(left_open)
            notes += left_open.values()
    verdict.intervals[:] = verdict.intervals.clip(heads.lower[:, None], heads.upper[:, None])
    return verdict


def _hold_other_answers(fit: Fit, rows: np.ndarray, verdict: Verdict) -> None:
    """Where a fit kept plain weights, its intervals also hold the answer of the whole model of its residual."""
    heads, sharing, others = fit.experiment.heads, fit.posterior.prior.sharing, np.zeros(fit.optimum.unknowns.shape)
    for (row, _), noise in fit.posterior.noises.items():
        others[row] += 0 if noise.other is None else noise.other
    if not others.any():
        return
    # Each signal's answer took a shared unknown as its own.
    others = np.where(sharing.shared, sharing.total(others) / sharing.members, others)[rows]
    verdict.covariance[rows] += outer(others / 2)
    moves = others[:, None, : len(heads)].swapaxes(1, 2) * np.ones(2)
    ends, is_outward = verdict.intervals[rows], moves * [-1, 1] > 0
    # A value that keeps its sign comes down by a factor.
    values = fit.optimum.unknowns[rows, : len(heads), None]
    shrinks = is_outward & (heads.is_scale | heads.is_divisor)[:, None] & (moves * values < 0)
    factors = np.exp(np.divide(moves, values, out=np.zeros(moves.shape), where=shrinks)).clip(np.finfo(float).tiny)
    verdict.intervals[rows] = ends * factors + moves * (is_outward & ~shrinks)


def _say_noise(fit: Fit, row: int, verdict: Verdict) -> None:
    heads, notes = fit.experiment.heads, verdict.notes[row]
    for channel in range(fit.pattern.shape[1]):
        noise = fit.posterior.noises.get((row, channel))
        if noise and len(noise.outliers):
            notes.append(words.outlier_note(fit, row, channel, noise.outliers))
        if noise and noise.doubted:
            verdict.status[row] = "approximate"
            notes.append(words.doubted_note(heads, fit.optimum.unknowns[row], noise))
    if fit.experiment.sensor_offsets:
        notes.append(words.offset_note(fit, row))


def _exceeds_stated(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """Whether the residual's variance is beyond doubt over twice what the stated deviations explain."""
    freedom, variance = fit.optimum.freedom[rows].clip(1), fit.posterior.variance[rows]
    exceeds = freedom * variance / fit.posterior.stated[rows] ** 2 > 2 * special.chdtri(freedom, 1e-4)
    return exceeds.any(axis=1) & (fit.misfit[rows] > np.maximum(SOLVER_LEVEL, 3 * fit.grid_error[rows]))


def _sparse_note(is_unknown: bool) -> str:
    if is_unknown:
        return "there are too few samples to estimate the noise; give --std for intervals"
    return "among so few samples a wrong equation can pass for noise; --std lets its misfit show"


def _pattern_note(fit: Fit, row: int, is_misfit: bool) -> str:
    size = f"a pattern of {100 * fit.pattern[row].max():.2g}% of the data's spread"
    if fit.is_at_finest(row):
        return f"the fit leaves {size}, which may be detail of a start or a function that is finer than it can follow"
    if not is_misfit:
        return f"the fit leaves {size}; the intervals allow for an error of the equation as large as that"
    missed = ", or the search missed the best values" * bool(len(fit.experiment.heads))
    return f"the fit leaves {size}: a term or a boundary condition is missing{missed}"
