"""Recovers a steady family's constants and functions from measured fields."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import special

from pdedsl.errors import InputError
from pdedsl.estimate.coefficients import describe
from pdedsl.estimate.heads import Heads, argument_ranges
from pdedsl.estimate.identifiability import anchor_notes, bound_notes, combination_note, is_vague, open_functions
from pdedsl.estimate.least_squares import Optimum, Reduced, minimise, solve_shared
from pdedsl.estimate.priors import Prior
from pdedsl.estimate.refine import SOLVER_LEVEL
from pdedsl.estimate.residuals import Neighbours, correlation, exceeds_stated
from pdedsl.estimate.results import Result, Signal, Status
from pdedsl.estimate.search import as_positive, spread_of_values
from pdedsl.estimate.steady_objective import SteadyObjective, steady_heads
from pdedsl.estimate.steady_problem import SteadyProblem
from pdedsl.solve.pilot import SURVEYED_SIGNALS
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.steady.checks import require_well_posed
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.grids import adapted_by_solves
from pdedsl.solve.steady.inputs import Inputs
from pdedsl.solve.steady.sampling import Probe

_MOST_NODES = 40_000
_FEW_TO_CHECK = 20


@dataclass(frozen=True)
class _Fit:
    objective: SteadyObjective
    optimum: Optimum
    signals: list[Signal]
    covariance: np.ndarray
    reach: np.ndarray

    @property
    def rms(self) -> float:
        return float(np.mean(np.nan_to_num([signal.rms_misfit for signal in self.signals], nan=np.inf)))


class _FixedSmoothness(Prior):
    def adapt(self, which: np.ndarray, values: np.ndarray, covariance: np.ndarray) -> None:
        self.strength[which] = 10 * self.natural


def fit_steady(problem: SteadyProblem) -> Result:
    if not problem.data.values:
        names = ", ".join(unknown.name for unknown in problem.family.unknowns)
        raise InputError(f"the data hold no {' or '.join(problem.family.field_names)}, so {names} cannot be fitted")
    problem = problem.graded(problem.adaptation({}).from_formulas())
    fit = _attempt(problem, detail=1)
    for detail in (2, 4) if fit.objective.heads.knots else ():
        if not any(signal.status in ("misfit", "not_converged") for signal in fit.signals):
            break
        richer = _attempt(problem, detail)
        if not richer.rms < 0.95 * fit.rms:
            break
        fit = richer
    return Result(fit.signals, lambda intervals: _forecast(fit, intervals), problem.data.notes)


def _attempt(problem: SteadyProblem, detail: float) -> _Fit:
    heads, everyone = steady_heads(problem, detail), np.arange(problem.data.signals)
    objective, prior = SteadyObjective(problem, heads), Prior(heads, len(everyone))
    require_well_posed(
        problem.equations, objective.inputs(np.tile(heads.typical, (len(everyone), 1)), everyone), len(everyone)
    )
    guess = _search(objective, heads)
    if not heads.knots:
        for positive in as_positive(prior, len(everyone)):
            guess = _better(
                objective,
                minimise(objective, _search(objective, positive.heads), positive),
                minimise(objective, guess, prior),
            )
    else:
        # At a level first guess the misfit looks like noise, and the evidence would flatten each function for good.
        guess = minimise(objective, guess, _FixedSmoothness(heads, len(everyone)), iterations=15).unknowns
    optimum = minimise(objective, guess, prior, iterations=60)
    if (regraded := _regraded(objective, optimum)).gradings:
        objective = SteadyObjective(regraded, heads)
        optimum = minimise(objective, optimum.unknowns, prior, iterations=60)
    while True:
        problem, axes = objective.problem, objective.problem.family.axes
        error = _grid_error(objective, optimum.unknowns)
        finer = tuple(count if axis.count else 2 * count for axis, count in zip(axes, problem.counts, strict=True))
        # An error that could move a coefficient by half its standard error is worth a finer grid.
        noise = np.sqrt(optimum.variance / objective.counts.clip(1)) / objective.spread
        if (
            finer == problem.counts
            or np.prod(finer) > _MOST_NODES
            or not (error > np.maximum(noise.min(axis=1) / 2, SOLVER_LEVEL / 5)).any()
        ):
            return _diagnose(objective, optimum, prior, error)
        objective = SteadyObjective(replace(problem, counts=finer), heads)
        optimum = minimise(objective, optimum.unknowns, prior, iterations=60)


def _regraded(objective: SteadyObjective, optimum: Optimum) -> SteadyProblem:
    """With the grading that the first few fitted signals ask for."""
    problem, heads, which = objective.problem, objective.heads, np.flatnonzero(~optimum.failed)[:SURVEYED_SIGNALS]
    if not len(which) or all(axis.count for axis in problem.family.axes):
        return problem

    def on(grid: Grid) -> tuple[Equations, Inputs]:
        other = SteadyObjective(replace(problem, counts=grid.counts, gradings=grid.gradings), heads)
        return other.equations, other.inputs(optimum.unknowns[which], which)

    constants = {
        u.name: optimum.unknowns[:, heads.layout.slices[u.name].start] for u in heads.unknowns if not u.arguments
    }
    return problem.graded(adapted_by_solves(problem.adaptation(constants), on, len(which)))


def _better(objective: SteadyObjective, first: Optimum, second: Optimum) -> np.ndarray:
    """For each signal, the first unless the second is clearly better."""
    costs = np.nan_to_num([np.log(optimum.variance).sum(axis=1) for optimum in (first, second)], nan=1e9)
    gain = costs[0] - costs[1]
    return np.where(
        (gain.mean() if objective.heads.shared.any() else gain[:, None]) > 0.1, second.unknowns, first.unknowns
    )


def _search(objective: SteadyObjective, heads: Heads) -> np.ndarray:
    """For each signal the best of a log-spaced spread of values, with functions level."""
    trials = np.vstack([heads.typical, spread_of_values(heads, 16 * 2 ** min(len(heads.unknowns) - 1, 3))])
    squares = np.array([objective.squares(trials, np.full(len(trials), k)) for k in range(len(objective.counts))])
    costs = np.nan_to_num(np.log(squares + objective.least_variance[:, None]).sum(axis=2), nan=1e9, posinf=1e9)
    costs[:, 0] -= 0.1  # Where the data cannot tell, the natural size stays.
    return trials[np.broadcast_to(costs.sum(axis=0) if heads.shared.any() else costs, costs.shape).argmin(axis=1)]


def _grid_error(objective: SteadyObjective, unknowns: np.ndarray) -> np.ndarray:
    """For each signal, relative to the data's spread, by a solve at another spacing."""
    problem, everyone = objective.problem, np.arange(len(unknowns))
    factor = 2.0 if np.prod(problem.counts) * 2 ** len(problem.counts) <= 2 * _MOST_NODES else 0.5
    other = SteadyObjective(
        replace(problem, counts=tuple(round(factor * (n - 1)) + 1 for n in problem.counts)), objective.heads
    )
    gap = objective.residuals(unknowns, everyone) - other.residuals(unknowns, everyone)
    error = np.sqrt((gap**2).sum(axis=2) / objective.counts.clip(1)) / objective.spread
    return np.nan_to_num(error.max(axis=1)) / abs(1 - factor**-2)


def _diagnose(objective: SteadyObjective, optimum: Optimum, prior: Prior, error: np.ndarray) -> _Fit:
    heads, problem, data = objective.heads, objective.problem, objective.problem.data
    values, everyone, counts = optimum.unknowns.copy(), np.arange(data.signals), objective.counts.clip(1)
    residuals = objective.residuals(values, everyone)
    rms = np.sqrt((residuals**2).sum(axis=(1, 2)) / counts.sum(axis=1))
    weighted = np.nan_to_num(residuals) * objective.weight
    power = (weighted**2).sum(axis=2) / counts
    linked = correlation(
        weighted / np.sqrt(power[..., None] + 1e-300), Neighbours.of(data.times, data.points, data.frame, data.point)
    )
    # A declared grid is part of the model. The error of one that we chose counts against every coefficient.
    own_error = error * (not all(axis.count for axis in problem.family.axes))
    variance = np.fmax(np.nan_to_num(optimum.variance, nan=1.0), objective.stated**2)
    effective = variance * linked.inflation[:, None] + counts * (own_error[:, None] * objective.spread) ** 2
    reduced = Reduced.of(optimum.normal, everyone, effective, values, objective.nuisance_precision)
    matrix = reduced.matrix + prior.precision(everyone, len(everyone))
    covariance = solve_shared(matrix, reduced.gradient, heads.shared)[1]
    freedom = objective.counts.sum(axis=1) - np.einsum("sij,sji->s", covariance, reduced.matrix)
    reach = special.stdtrit(np.maximum(freedom / linked.inflation, 1), 0.975)
    reach = np.where(
        np.isfinite(objective.stated).all(), np.minimum(reach, 2.2), np.where(freedom < 0.5, np.nan, reach)
    )
    if any(condition.kind == "measured" for condition in problem.family.conditions):
        pulls = np.stack(
            [objective.boundary_pulls(values[k], int(k), variance[k], effective[k]) for k in everyone], axis=1
        )
        shifts = np.array([solve_shared(matrix, pull, heads.shared)[0] for pull in pulls])
        covariance = covariance + np.einsum("dsi,dsj->sij", shifts, shifts) / len(shifts)
    errors = np.sqrt(np.einsum("sii->si", covariance).clip(0))
    vague = is_vague(values, errors, covariance, heads)
    level = np.sqrt((power / objective.spread**2).max(axis=1))
    is_real = level > np.maximum(SOLVER_LEVEL, 2 * error)
    exceeds = exceeds_stated(counts * power, counts, objective.stated)
    verdicts: list[tuple[Status, list[str]]] = []
    for k in everyone:
        status: Status = "ok"
        notes = bound_notes(heads, values[k], errors[k]) + [
            "there are too few samples to estimate the noise; give --std for intervals"
        ] * bool(np.isnan(reach[k]))
        notes += anchor_notes(heads)
        if counts[k].sum() < _FEW_TO_CHECK and np.isfinite(reach[k]) and not np.isfinite(objective.stated).any():
            notes.append("among so few samples a wrong equation can pass for noise; --std lets its misfit show")
        if error[k] > SOLVER_LEVEL:
            notes.append(f"the grid is off by about {error[k]:.1%}")
        stuck = np.minimum(values[k] - heads.lower, heads.upper - values[k]) <= 1e-3 * np.minimum(heads.size, errors[k])
        pulled = not heads.shared.any() and (abs(reduced.gradient[k]) * errors[k] * stuck > 4).any()
        if is_real[k] and (
            exceeds[k] or pulled or level[k] * np.sqrt(linked.pattern[k]) > max(SOLVER_LEVEL, 2 * error[k])
        ):
            status = "misfit"
            notes.append(
                "the residual is not noise: a term, a boundary condition or finer detail of a function is missing"
            )
        elif not optimum.converged[k]:
            status = "not_converged"
            notes.append("the fit did not settle")
        undetermined = {name for name, part in heads.layout.slices.items() if vague[k, part].any()}
        if scaled := _open_scale(heads, values[k], reduced.matrix[k]):
            status, undetermined = "unidentifiable", scaled
            notes.append(
                f"the data determine {' and '.join(sorted(scaled))} only up to a common factor; fix a source or a flux"
            )
        elif undetermined:
            status = "unidentifiable"
            notes.append(combination_note(heads, undetermined, values[k], covariance[k]))
        if left_open := open_functions(heads):
            status, undetermined, notes = "unidentifiable", undetermined | set(left_open), [*notes, *left_open.values()]
        if optimum.failed[k]:
            status, undetermined, notes = "not_converged", set(heads.layout.slices), ["no first guess gave a solution"]
        for name in undetermined:
            values[k, heads.layout.slices[name]] = np.nan
        verdicts.append((status, notes))
    found = describe(heads, values, covariance, reach, argument_ranges(problem.family, data))
    signals = [Signal(status, float(rms[k]), found[k], tuple(notes)) for k, (status, notes) in enumerate(verdicts)]
    return _Fit(objective, optimum, signals, covariance, reach)


def _open_scale(heads: Heads, values: np.ndarray, information: np.ndarray) -> set[str]:
    """The unknowns that can be scaled together with a function, leaving the fit as it is. Smoothing would hide it."""
    if not heads.knots:
        return set()
    scalings = np.array([heads.each(row.tolist()) * values for row in np.eye(len(heads.unknowns))])
    scalings /= np.sqrt(scalings**2 @ information.diagonal() + 1e-300)[:, None]
    strengths, directions = np.linalg.eigh(scalings @ information @ scalings.T)
    involved = (abs(directions[:, strengths < 1e-8]) > 1e-3).any(axis=1) & scalings.any(axis=1)
    names = {unknown.name for unknown, flag in zip(heads.unknowns, np.ravel(involved), strict=True) if flag}
    return names if names & set(heads.knots) else set()


def _forecast(fit: _Fit, intervals: bool) -> xr.Dataset:
    objective, problem = fit.objective, fit.objective.problem
    probe = Probe(problem.equations, problem.horizon.points)
    values = probe(*objective.solve(fit.optimum.unknowns, np.arange(len(fit.signals))))
    widths = np.empty_like(values) if intervals else None
    for k, unknowns in enumerate(fit.optimum.unknowns if widths is not None else ()):
        slopes = objective.sensitivities(unknowns, k, probe)[1]
        variance = (np.tensordot(fit.covariance[k], slopes, 1) * slopes).sum(axis=0)
        widths[k] = fit.reach[k] * np.sqrt(variance.clip(0))  # type: ignore[index]
    return problem.dataset(values, widths)
