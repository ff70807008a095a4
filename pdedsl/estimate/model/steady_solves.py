"""The forward model of a steady family. Its derivatives come from one factorisation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pdedsl.estimate.model.forward import Forward, Linearised
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.model.maps import Effects
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.estimate.model.steady_problem import DEFAULT_COUNT, SteadyProblem
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.pilot import SURVEYED_SIGNALS
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.splines import Knots, Spline, apply_along
from pdedsl.solve.steady.checks import require_well_posed
from pdedsl.solve.steady.classical import TOLERANCE, chunks, factorise, solve_steady
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.grids import adapted_by_solves
from pdedsl.solve.steady.inputs import Inputs, on_axes, select
from pdedsl.solve.steady.sampling import Probe
from pdedsl.solve.steady.sensitivity import Sensitivity

_MOST_NODES = 40_000


class SteadySolves(Forward):
    """All signals share one grid."""

    def __init__(self, latents: Latents) -> None:
        super().__init__(latents)
        family, data, everyone = self.experiment.family, self.experiment.data, np.arange(len(self.experiment))
        of_inputs = [max((given.sizes.get(a.name, 0) for given in data.given.values()), default=0) for a in family.axes]
        default = DEFAULT_COUNT[len(family.axes)]
        of_inputs = np.maximum(of_inputs, self.experiment.map_cells).tolist()
        counts = tuple(axis.count or max(default, count) for axis, count in zip(family.axes, of_inputs, strict=True))
        problem = SteadyProblem(family, data, counts)
        self.problem = self._first = problem.graded(problem.adaptation({}).from_formulas())
        self._chosen_at = np.full(latents.first.shape, np.nan)
        self._modes: dict[tuple[object, ...], list[np.ndarray]] = {}
        typical = latents.around(np.tile(self.experiment.heads.typical, (len(everyone), 1)))
        require_well_posed(problem.equations, self._inputs(problem, typical, everyone), len(everyone))

    def use_rough_grid(self, unknowns: np.ndarray, which: np.ndarray) -> None:
        first = self._first
        is_plain = (
            not first.gradings and not first.equations.is_advected and not first.data.given and not self.latents.span
        )
        counts = tuple(a.count or n // (1 + is_plain) for a, n in zip(first.family.axes, first.counts, strict=True))
        self.problem, self._chosen_at[which] = replace(first, counts=counts), np.nan

    def use_grid_for(self, unknowns: np.ndarray, which: np.ndarray, tolerance: float, is_final: bool) -> None:
        axes, heads, few = self.problem.family.axes, self.experiment.heads, slice(SURVEYED_SIGNALS)
        was_rough, self._chosen_at[which] = np.isnan(self._chosen_at).all(), unknowns
        if all(axis.count for axis in axes):
            return

        def on(grid: Grid) -> tuple[Equations, Inputs]:
            other = replace(self._first, counts=grid.counts, gradings=grid.gradings)
            return other.equations, self._inputs(other, unknowns[few], which[few])

        if was_rough or len(which) == len(self.experiment):
            constants = {name: unknowns[few, place] for name, place in heads.constants.items()}
            some = replace(self._first, data=self._first.data.select_signals(which[few]))
            self.problem = self._first.graded(adapted_by_solves(some.adaptation(constants), on, len(which[few])))
        while True:
            finer = tuple(n if axis.count else 2 * n for axis, n in zip(axes, self.problem.counts, strict=True))
            if math.prod(finer) > _MOST_NODES:
                return
            error = self.grid_error(unknowns, which, self.predict(unknowns, which))
            shares = np.sqrt((error**2).mean(axis=2)) / self.experiment.spread[which]
            # Along several axes a finer grid costs far more than it gains.
            if not (shares > max(tolerance, SOLVER_LEVEL / 5 * (len(axes) > 1))).any():
                return
            self.problem = replace(self.problem, counts=finer)

    def has_outgrown_grid(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self.experiment.heads.are_unlike(self._chosen_at[which], unknowns)

    def rounding(self, which: np.ndarray) -> np.ndarray:
        return np.full(len(which), 10 * TOLERANCE)

    def _inputs(self, problem: SteadyProblem, unknowns: np.ndarray, which: np.ndarray) -> Inputs:
        heads, axes = self.experiment.heads, problem.family.axis_names
        inputs = dict(select(problem.inputs, which))
        found = {name: unknowns[:, part] for name, part in heads.layout.slices.items()}
        found |= self.latents.span.function_weights(unknowns, which) if self.latents.span else {}
        for unknown in (unknown for unknown in self.experiment.family.unknowns if unknown.name in found):
            weights, knots = found[unknown.name], self.experiment.knots.get(unknown.name, ())
            if set(unknown.arguments) <= set(axes):
                lines = [problem.equations.grid.within_windows[axes.index(name)] for name in unknown.arguments]
                shaped = weights.reshape(len(weights), *(along.count for along in knots))
                values = apply_along([along.matrix(line) for along, line in zip(knots, lines, strict=True)], shaped)
                inputs[unknown.name] = on_axes(values, unknown.arguments, axes)
            else:
                inputs[unknown.name] = Spline(knots, np.ascontiguousarray(weights))
        for (part, correction), modes in zip(self.latents.corrections, self._boundary_modes(problem), strict=True):
            (name,) = correction.names
            inputs[name] = np.asarray(inputs[name]) + np.tensordot(unknowns[:, part], modes, 1)
        return inputs

    def _boundary_modes(self, problem: SteadyProblem) -> list[np.ndarray]:
        key = (problem.counts, problem.gradings)
        if key not in self._modes:
            measured = [condition for condition in problem.family.conditions if condition.kind == "measured"]
            pairs = zip(measured, self.latents.corrections, strict=True)
            self._modes[key] = [problem.along_boundary(condition, entry.modes) for condition, (_, entry) in pairs]
        return self._modes[key]

    def _solve(self, problem: SteadyProblem, unknowns: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, Inputs]:
        inputs = self._inputs(problem, unknowns, which)
        solution = solve_steady(problem.equations, inputs, len(which))
        solution.u[~(solution.error <= TOLERANCE)] = np.nan
        return solution.u, inputs

    def predict(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self.problem.probe(*self._solve(self.problem, unknowns, which))[:, self.experiment.observed]

    def grid_error(self, unknowns: np.ndarray, which: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        problem = self.problem
        ratio = 2.0 if math.prod(problem.counts) * 2 ** len(problem.counts) <= _MOST_NODES / 4 else 0.5
        counts = tuple(a.count or round(ratio * n) for a, n in zip(problem.family.axes, problem.counts, strict=True))
        if counts == problem.counts:
            return np.zeros_like(predicted)
        other = replace(problem, counts=counts)
        difference = predicted - other.probe(*self._solve(other, unknowns, which))[:, self.experiment.observed]
        return np.nan_to_num(difference) / (1 - ratio**-problem.equations.scheme.accuracy)

    def jvp(self, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return self._effects(unknowns, which, moves, factors, self.problem.probe)[:, self.experiment.observed]

    def linearised(self, unknowns: np.ndarray, signal: int) -> Linearised:
        """Its maps are functions of all axes, in their order."""
        assert self.latents.span
        problem, observed, own = self.problem, self.experiment.observed, (unknowns[None], np.array([signal]))
        effects, (u, inputs) = (
            Effects(self.latents.span, self.latents.span.function_weights(*own)),
            self._solve(problem, *own),
        )
        sensitivity, lines = (
            Sensitivity(problem.equations, inputs, u, list(effects.weights), problem.probe),
            problem.equations.grid.within_windows,
        )
        splines = {name: list(map(Knots.matrix, self.experiment.knots[name], lines)) for name in effects.weights}

        def along(matrices: list[np.ndarray], flat: np.ndarray) -> np.ndarray:
            return apply_along(matrices, flat.reshape([matrix.shape[1] for matrix in matrices]))

        def tangent(amplitudes: np.ndarray) -> np.ndarray:
            changes = {name: along(splines[name], change) for name, change in effects.of(amplitudes)[1].items()}
            return sensitivity.tangent(changes)[observed]

        def adjoint(weights: np.ndarray) -> np.ndarray:
            of_states = np.zeros((sensitivity.states, weights.shape[1]))
            of_states[observed] = weights
            found = sensitivity.adjoint(of_states).items()
            return effects.transposed(np.zeros(0), {n: along([m.T for m in splines[n]], own) for n, own in found})

        return Linearised(tangent, adjoint)

    def _effects(
        self, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray, probe: Probe
    ) -> np.ndarray:
        """(row, real state, point, move), by one Newton step for each move."""
        equations = self.problem.equations
        shape = (len(which), moves.shape[1] + 1, len(equations.scheme.inputs), len(probe.index))
        require_memory(3 * math.prod(shape), "the fit's Jacobian")
        readings, (u, inputs) = np.full(shape, np.nan), self._solve(self.problem, unknowns, which)
        stencil = equations.linearise(u, inputs)[0]
        for row, signal in enumerate(which):
            if not np.isfinite(u[row]).all() or not (factorised := factorise(stencil, row)):
                continue
            variants = unknowns[row] + np.pad(moves[row], ((1, 0), (0, 0)))
            for chunk in chunks(equations, len(variants)):
                states = np.repeat(u[[row]], len(variants[chunk]), axis=0)
                own = self._inputs(self.problem, variants[chunk], np.full(len(states), signal))
                residual = equations.linearise(states, own)[1].reshape(len(states), -1)
                readings[row, chunk] = probe(states + factorised.solve(residual.T).T.reshape(states.shape), own)
        return np.moveaxis(readings[:, 1:] - readings[:, :1], 1, -1) * factors[:, None, None]

    def forecast(
        self, unknowns: np.ndarray, which: np.ndarray, times: np.ndarray, points: np.ndarray,
        covariance: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:  # fmt: skip
        probe = Probe(self.problem.equations, points)
        values = probe(*self._solve(self.problem, unknowns, which))[:, :, None]
        if covariance is None:
            return values, None
        errors, (moves, factors) = np.empty_like(values), self.principal_moves(unknowns, which, covariance)
        for row in np.arange(len(which))[:, None]:
            effects = self._effects(unknowns[row], which[row], moves[row], factors[row], probe)
            errors[row, :, 0] = np.linalg.norm(effects, axis=-1)
        return values, errors
