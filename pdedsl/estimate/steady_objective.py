"""Least squares through the steady solver, with sensitivities from one factorisation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.estimate.heads import Heads, choose_knots
from pdedsl.estimate.least_squares import Normal
from pdedsl.estimate.steady_problem import SteadyProblem
from pdedsl.language.calculus import Apply
from pdedsl.lowering.gauges import free_parts
from pdedsl.lowering.sizes import natural_sizes
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.space.splines import Spline, apply_along
from pdedsl.solve.steady.classical import TOLERANCE, chunks, factorise, solve_steady
from pdedsl.solve.steady.inputs import Inputs, on_axes, select
from pdedsl.solve.steady.sampling import Probe

_NUDGE = 1e-6
_BOUNDARY_DRAWS = 24


def steady_heads(problem: SteadyProblem, detail: float = 1) -> Heads:
    """An unknown that multiplies a field's own second derivative is a conductivity, and stays positive."""
    family, data = problem.family, problem.data
    sizes = {name: float(np.nanquantile(abs(values), 0.9)) for name, values in data.values.items()}
    changes = {name: float(np.nanstd(values)) for name, values in data.values.items()}
    for table in (sizes, changes):
        table |= {name: table.get(name) or max(table.values()) or 1.0 for name in family.field_names}
    sizes |= {axis.name: max(map(abs, axis.ends)) for axis in family.axes}
    sizes |= {name: float(abs(given).mean()) for name, given in data.given.items()}
    sizes = natural_sizes(
        family, sizes, changes | {axis.name: (axis.ends[1] - axis.ends[0]) / 6 for axis in family.axes}
    )
    positive = {
        factor.function if isinstance(factor, Apply) else str(factor) for factor in problem.equations.conductivities
    }
    unknowns = [
        replace(u, lower=max(u.lower, min(1e-6 * sizes[u.name], u.upper / 2)))
        if u.name in positive and u.upper > 0
        else u
        for u in family.unknowns
    ]
    return Heads(tuple(unknowns), choose_knots(family, data, detail), sizes, free_parts(family))


class SteadyObjective:
    """Each observed state is a group of rows with a noise level of its own."""

    def __init__(self, problem: SteadyProblem, heads: Heads) -> None:
        self.problem, self.heads, self.equations = problem, heads, problem.equations
        self.groups = np.flatnonzero(np.isfinite(problem.observed).any(axis=(0, 2)))
        values = problem.observed[:, self.groups]
        self.weight, self.values = np.isfinite(values).astype(float), np.nan_to_num(values)
        self.counts = self.weight.sum(axis=2)
        mean = self.values.sum(axis=2, keepdims=True) / self.counts[..., None].clip(1)
        spread = np.sqrt((self.weight * (self.values - mean) ** 2).sum(axis=2) / self.counts.clip(1))
        self.spread = np.where(spread > 0, spread, abs(self.values).max() or 1.0)
        # The typical stated standard deviation of each group; weights are relative to it.
        self.stated = np.full(len(self.groups), np.nan)
        for k, group in enumerate(self.groups):
            if (std := problem.data.std.get(self.equations.parts[group].partition(".")[0])) is not None:
                self.stated[k] = np.nanmedian(std)
                self.weight[:, k] *= np.nan_to_num(self.stated[k] / std, nan=1.0)
        self.longest_step = np.inf
        self.least_variance = self.resolution = (1e-6 * self.spread) ** 2
        self.nuisance_precision = np.zeros((len(values), 0))

    def inputs(self, unknowns: np.ndarray, which: np.ndarray) -> Inputs:
        inputs, axes = dict(select(self.problem.inputs, which)), self.problem.family.axis_names
        for unknown in self.heads.unknowns:
            weights, knots = unknowns[:, self.heads.layout.slices[unknown.name]], self.heads.layout.knots[unknown.name]
            if set(unknown.arguments) <= set(axes):
                lines = [self.equations.grid.within_windows[axes.index(name)] for name in unknown.arguments]
                shaped = weights.reshape(len(weights), *(along.count for along in knots))
                values = apply_along([along.matrix(line) for along, line in zip(knots, lines, strict=True)], shaped)
                inputs[unknown.name] = on_axes(values, unknown.arguments, axes)
            else:
                inputs[unknown.name] = Spline(knots, np.ascontiguousarray(weights))
        return inputs

    def solve(self, unknowns: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, Inputs]:
        """NaN where there is no solution."""
        inputs = self.inputs(unknowns, which)
        solution = solve_steady(self.equations, inputs, len(which))
        solution.u[~(solution.error <= TOLERANCE)] = np.nan
        return solution.u, inputs

    def residuals(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(signal, group, sample): data less fit, and 0 in a gap."""
        predicted = self.problem.probe(*self.solve(unknowns, which))[:, self.groups]
        return (self.values[which] - predicted) * (self.weight[which] > 0)

    def squares(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        return ((self.residuals(unknowns, which) * self.weight[which]) ** 2).sum(axis=2)

    def linearise(self, unknowns: np.ndarray, which: np.ndarray) -> Normal:
        parts = []
        for values, signal in zip(unknowns, which, strict=True):
            predicted, slopes = self.sensitivities(values, signal, self.problem.probe)
            residual, weight = self.values[signal] - predicted[self.groups], self.weight[signal]
            parts.append(Normal.of((slopes[:, self.groups] * weight).swapaxes(0, 1)[None], (residual * weight)[None]))
        return Normal.joined(parts)

    def boundary_pulls(self, values: np.ndarray, signal: int, noise: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """(draw, unknown): how the fit's gradient changes when measured boundary values get fresh noise."""
        rows, random = np.full(_BOUNDARY_DRAWS, signal), np.random.default_rng(signal)
        data, weight = self.problem.data.select_signals(rows), self.weight[signal]
        shaken = dict(data.values)
        for group, deviation, own in zip(self.groups, np.sqrt(noise), weight, strict=True):
            if (name := self.equations.parts[group]) in shaken:
                shaken[name] = shaken[name] + deviation * random.standard_normal(shaken[name].shape) / np.where(
                    own > 0, own, 1
                )
        other = SteadyObjective(replace(self.problem, data=replace(data, values=shaken)), self.heads)
        predicted, slopes = self.sensitivities(values, signal, self.problem.probe)
        moved = self.problem.probe(*other.solve(np.tile(values, (len(rows), 1)), np.arange(len(rows)))) - predicted
        return np.nan_to_num(
            np.einsum("dkm,pkm->dp", moved[:, self.groups] * weight**2 / variance[:, None], slopes[:, self.groups])
        )

    def sensitivities(self, values: np.ndarray, signal: int, probe: Probe) -> tuple[np.ndarray, np.ndarray]:
        """The solution (state, point) and its derivatives (unknown, state, point), by one Newton step for each."""
        require_memory(3 * len(values) * len(self.equations.parts) * len(probe.index), "the fit's Jacobian")
        u, inputs = self.solve(values[None], np.array([signal]))
        nudges = _NUDGE * np.maximum(abs(values), 0.1 * self.heads.size)
        variants = values + np.vstack([np.zeros(len(values)), np.diag(nudges)])
        readings = np.full((len(variants), len(self.equations.parts), len(probe.index)), np.nan)
        if np.isfinite(u).all() and (factors := factorise(self.equations.linearise(u, inputs)[0], 0)):
            for chunk in chunks(self.equations, len(variants)):
                states = np.repeat(u, len(variants[chunk]), axis=0)
                own = self.inputs(variants[chunk], np.full(len(states), signal))
                residual = self.equations.linearise(states, own)[1].reshape(len(states), -1)
                readings[chunk] = probe(states + factors.solve(residual.T).T.reshape(states.shape), own)
        return readings[0], (readings[1:] - readings[0]) / nudges[:, None, None]
