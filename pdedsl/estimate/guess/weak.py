"""The equations in weak form: integrated in time and projected on smooth modes, which averages the noise away.

The rates come from the solver's own kernel, applied to the data, so this file knows no stencil.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from pdedsl.estimate.model.bases import Basis, ring_waves
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.measurements import CLEAN
from pdedsl.estimate.normal import Normal, invert
from pdedsl.estimate.optimise.gauss_newton import Objective, Optimum, minimise
from pdedsl.estimate.optimise.priors import Population, Prior
from pdedsl.estimate.optimise.smoothness import maximise_evidence
from pdedsl.language.calculus import Apply, plain, pointwise
from pdedsl.language.family import NO_AXIS
from pdedsl.lowering.system import System
from pdedsl.solve.backends.threads import for_each
from pdedsl.solve.solution import Resolution
from pdedsl.solve.space.splines import apply_along

_NOISE_SHARE = 0.03
# The frames that tell noise from signal, and the share of the normal equations that may be taken off as noise.
_FRAMES_FOR_NOISE, _MOST_NOISE = 16, 0.9
_FRAMES_OF_A_LOG = 100
# Lumped states have no modes to tell them more, so they get more tests while those hold fewer numbers than this.
_MOST_TESTS, _NUMBERS_OF_TESTS = 48, 2_000_000
# By number of axes.
_MOST_MODES = {1: 64, 2: 10, 3: 5}
_MOST_NODES = {1: 1024, 2: 96, 3: 32}


def has_weak_form(experiment: Experiment) -> bool:
    """It needs every field, and enough sensors and frames to integrate over."""
    if experiment.parts or not experiment.system.is_local:
        return False
    lattice = experiment.raw_lattice
    enough = len(lattice.times) >= 3 and min(map(len, lattice.coordinates)) >= 5
    # Its even grid would put sensors near a well, or on an axis without end, into a cell or two.
    for axis, line in zip(experiment.family.axes, lattice.coordinates, strict=True):
        enough &= not axis.is_unbounded and bool(axis.count or 8 * np.ptp(line) > axis.ends[1] - axis.ends[0])
    return enough and set(experiment.family.field_names) <= set(experiment.data.values)


def is_logged_whole(experiment: Experiment) -> bool:
    """Whether it has lumped states alone, and the data hold all of them often enough for a weak form."""
    family, system = experiment.family, experiment.system
    if family.space_names or experiment.parts or system.readings or system.outputs or not len(experiment.heads):
        return False
    return len(experiment.data.times) >= _FRAMES_OF_A_LOG and set(family.field_names) <= set(experiment.data.values)


@lru_cache(maxsize=64)
def is_linear(system: System, unknowns: tuple[str, ...]) -> bool:
    """Whether the rates are linear in the free unknowns, so that one solve finds them."""
    symbols = list(map(plain, unknowns))
    for state in system.states:
        rate = pointwise(state.rate).replace(Apply, lambda name, *rest: name * sp.Dummy())
        if any(rate.diff(symbol).has(*symbols) for symbol in symbols) or any(
            r.has(*symbols) for r in rate.atoms(sp.Rel)
        ):
            return False
    return True


@dataclass(frozen=True)
class TimeTests:
    """Cosines in time without the constant one, which would carry the unknown start: (test, frame)."""

    of_values: np.ndarray
    of_rates: np.ndarray

    @classmethod
    def at(cls, times: np.ndarray, most: int = _MOST_TESTS) -> TimeTests:
        frames = len(times)
        count = min(frames - 1, max(8, min(frames // 4, most)))
        tests = np.sqrt(2 / frames) * np.cos(
            np.pi * np.outer(np.arange(1, count + 1), np.arange(frames) + 0.5) / frames
        )
        # Each interval's integral comes from the cubic through the four nearest frames.
        width, gaps = min(4, frames), np.diff(times)
        near = np.clip(np.arange(frames - 1) - 1, 0, frames - width)[:, None] + np.arange(width)
        powers = ((times[near] - times[:-1, None]) / gaps[:, None])[:, None, :] ** np.arange(width)[:, None]
        weights = np.linalg.solve(powers, 1 / np.arange(1.0, width + 1)) * gaps[:, None]
        after = np.cumsum(tests[:, :0:-1], axis=1)[:, ::-1]
        of_rates = np.array([np.bincount(near.ravel(), (row[:, None] * weights).ravel(), frames) for row in after])
        return cls(tests, of_rates)

    def alternating(self) -> TimeTests:
        """They see as much of white noise, and next to nothing of a signal. The ends would show one, and fade."""
        frames = self.of_values.shape[1]
        fading = np.sin(np.pi / 2 * np.minimum(1, np.minimum(np.arange(frames), np.arange(frames)[::-1]) / 4)) ** 2
        signs = (-1.0) ** np.arange(frames) * fading / np.sqrt(np.mean(fading**2))
        return TimeTests(self.of_values * signs, self.of_rates * signs)


class WeakForm:
    """An `Objective` over the heads alone."""

    longest_step = 10.0

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, lattice, system = experiment, experiment.lattice, experiment.system
        axes, problem = system.axes, experiment.problem
        counts = tuple(
            a.count or int(np.clip(len(c), 2 if a.name == NO_AXIS else 16, _MOST_NODES[len(axes)]))
            for a, c in zip(axes, lattice.coordinates, strict=True)
        )
        spectral = all(axis.periodic for axis in axes) and not problem.step
        accuracy = 4 if (spectral or not any(axis.count for axis in axes)) and problem.is_smooth() else 2
        self.solver = problem.solver(Resolution(counts, "explicit", accuracy))
        has_space = bool(experiment.family.space_names)
        most = max(_MOST_TESTS, 0 if has_space else _NUMBERS_OF_TESTS // len(lattice.times))
        self.times, self.tests = lattice.times, TimeTests.at(lattice.times, most)
        self.mass = np.array([not state.algebraic for state in system.states for _ in state.parts])[:, None, None]
        self.states = experiment.states_on(self.solver.grid)
        self.modes = [np.eye(1, counts[0])]
        if has_space:
            self.states = self.states if self.linear or self._is_clean else self._smoothed()
            self.modes = self._significant_modes()
            self.modes = self._without_noisy_modes()
        self.projected = self.project(self.states.swapaxes(1, 2))
        rows = len(self.tests.of_values) * self.projected.shape[-1]
        self.counts = np.full((len(experiment), len(self.mass)), float(rows))
        power = np.einsum("sktm,sktm->sk", self.projected, self.projected) / self.projected[0, 0].size
        self.least_variance = self.resolution = 1e-14 * power + 1e-200
        self.stated, self.variance = np.full(power.shape, np.nan), 1e-4 * power + 1e-200
        self.prior, self.absorbed = Prior.of(experiment.heads, len(experiment)), np.zeros(power.shape)

    def basis(self, axis: int, count: int) -> np.ndarray:
        """(mode, node): waves that vanish where the sensors end, or that close on a periodic axis."""
        spec, nodes, seen = (
            self.solver.grid.axes[axis],
            self.solver.grid.coordinates[axis],
            self.experiment.lattice.coordinates[axis],
        )
        gap = 1.01 * np.diff(seen).max()
        low, high = (
            end if abs(end - sensor) <= gap else sensor for end, sensor in zip(spec.ends, seen[[0, -1]], strict=True)
        )
        share, k = np.clip((nodes - low) / (high - low), 0, 1), np.arange(count)[:, None]
        if spec.periodic and (low, high) == spec.ends:
            return ring_waves(share, k) * np.sqrt(2 / len(nodes))
        order = max(self.experiment.system.order(state.name, spec.name) for state in self.experiment.system.states)
        window = np.sin(np.pi * share) ** (order * (order > 2) + 2 * ((low, high) != spec.ends))
        return np.sin(np.pi * (k + 1) * share) * window * np.sqrt(2 / len(nodes))

    @cached_property
    def _is_clean(self) -> bool:
        return bool(np.median(self.experiment.noise / self.experiment.spread) < 100 * CLEAN)

    def _smoothed(self) -> np.ndarray:
        """Projection averages noise out of a linear term, but not out of a product of noisy slopes."""
        experiment, grid, smoothers = self.experiment, self.solver.grid, []
        first = self.states[:, 0, experiment.observed[0]]
        for k, (axis, at) in enumerate(zip(grid.axes, grid.coordinates, strict=True)):
            needed = Basis(axis).terms_needed(np.moveaxis(first, 1 + k, -1), at, experiment.noise[:, 0], len(at))
            basis = Basis(axis).with_count(needed + 2)
            smoothers.append(basis.matrix(at) @ basis.projector(at) if basis.count < len(at) else np.eye(len(at)))
        return apply_along(smoothers, self.states)

    def _significant_modes(self) -> list[np.ndarray]:
        """The modes that stand above the noise; beyond them a derivative only amplifies it."""
        grid, experiment, modes = self.solver.grid, self.experiment, []
        sample = self.states[:32, :: max(1, len(self.times) // 32)][:, :, experiment.observed]
        for axis, nodes in enumerate(grid.counts):
            seen = len(experiment.lattice.coordinates[axis])
            basis = self.basis(axis, max(3, min(min(nodes, seen) // 3, _MOST_MODES[len(grid.counts)])))
            energy = (np.moveaxis(sample, 3 + axis, -1) @ basis.T) ** 2
            energy = energy.reshape(*energy.shape[:3], -1, len(basis)).mean(axis=(1, 3))
            floor = np.maximum(
                4 * experiment.noise[:32, :, None] ** 2 * nodes / seen, 1e-6 * energy.max(axis=2, keepdims=True)
            )
            above = np.flatnonzero(((energy > floor).any(axis=1)).mean(axis=0) >= 0.5)
            modes.append(basis[: max(6, above.max(initial=0) + 1)])
        return modes

    def _without_noisy_modes(self) -> list[np.ndarray]:
        """Noise in a constant's own term pulls its estimate to zero, so modes go until that share is small."""
        experiment, heads, counts = self.experiment, self.experiment.heads, np.array([len(m) for m in self.modes])
        constants = (1 + np.flatnonzero(~heads.in_function)).tolist()
        if self._is_clean or len(constants) < len(heads.unknowns) or not constants or len(self.times) < 8:
            return self.modes
        some = np.arange(min(8, len(experiment)))
        terms = np.nan_to_num(self.slopes(np.tile(heads.typical, (len(some), 1)), some)[:, :, constants])
        noise = _noise_in(terms) * (self.tests.of_rates**2).sum()
        whole = ((self.tests.of_rates @ terms) ** 2).sum(axis=3)
        noise, whole = (array.sum(axis=1).reshape(len(some), -1, *counts) for array in (noise, whole))
        tried: list[tuple[float, np.ndarray]] = []
        while not tried or (tried[-1][0] >= _NOISE_SHARE and tried[-1][1].max() > 3):
            kept = (slice(None),) * 2 + tuple(map(slice, counts))
            shares = [array[kept].reshape(*array.shape[:2], -1).sum(axis=2) for array in (noise, whole)]
            tried.append((np.median(shares[0] / (shares[1] + 1e-300), axis=0).max(), counts))
            counts = np.minimum(counts, counts.max() - max(1, counts.max() // 8))
        # The longest waves may hold no more of the signal than the shortest do.
        enough = max(_NOISE_SHARE, 2 * min(share for share, _ in tried) * (tried[-1][0] >= _NOISE_SHARE))
        counts = next((own for share, own in tried if share < enough), counts)
        return [modes[:count] for modes, count in zip(self.modes, counts, strict=True)]

    def project(self, values: np.ndarray) -> np.ndarray:
        projected = apply_along(self.modes, values)
        return projected.reshape(*projected.shape[: -len(self.modes)], -1)

    def rates(self, variants: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(signal, real state, variant, frame, mode) for coefficients (signal, variant, output)."""
        rates = np.empty(
            (len(which), len(self.mass), variants.shape[1], len(self.times), math.prod(map(len, self.modes)))
        )
        lanes = min(variants.shape[1], max(1, 4_000_000 // self.states[0].size), 32)
        batch = max(1, 200_000 // (lanes * self.states[0].size))

        def work(first: int) -> None:
            rows = slice(first, first + batch)
            for lane in range(0, variants.shape[1], lanes):
                parameters = self.experiment.parameters(variants[rows, lane : lane + lanes], which[rows])
                with np.errstate(all="ignore"):
                    projected = self.project(self.solver.rates(parameters, self.states[which[rows]], self.times))
                rates[rows, :, lane : lane + lanes] = projected.transpose(0, 3, 1, 2, 4)

        for_each(work, range(0, len(which), batch))
        return rates

    def slopes(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The rates followed, along the variant axis, by their derivative in each output."""
        heads = self.experiment.heads
        nudge = (1.0 if self.linear else 1e-6) * np.maximum(heads.size, abs(unknowns))
        nudge = np.where((unknowns + nudge > heads.upper) & (not self.linear), -nudge, nudge)
        rates = self.rates(unknowns[:, None] + np.eye(len(heads) + 1, len(heads), -1) * nudge[:, None], which)
        with np.errstate(all="ignore"):
            rates[:, :, 1:] = (rates[:, :, 1:] - rates[:, :, :1]) / nudge[:, None, :, None, None]
        return rates

    @cached_property
    def linear(self) -> bool:
        return is_linear(self.experiment.system, tuple(self.experiment.heads.layout.slices))

    @np.errstate(all="ignore")
    def equations(
        self, projected: np.ndarray, slopes: np.ndarray, tests: TimeTests, weights: np.ndarray | float = 1.0
    ) -> Normal:
        """`weights` are (signal, real state, test, mode)."""
        integrated, change = tests.of_rates @ slopes, self.mass * weights * (tests.of_values @ projected)
        integrated = integrated * weights[:, :, None] if isinstance(weights, np.ndarray) else integrated
        integrated, change = integrated.reshape(*slopes.shape[:3], -1), change.reshape(*projected.shape[:2], -1)
        return Normal.of(integrated[:, :, 1:], change - integrated[:, :, 0])

    def sharpen(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), bool)

    def squares(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.equations(self.projected[rows], self.rates(unknowns[:, None], rows), self.tests).squares

    def _batches(self, signals: int) -> list[slice]:
        batch = max(1, 10_000_000 // ((1 + len(self.experiment.heads)) * self.projected[0].size))
        return [slice(first, first + batch) for first in range(0, signals, batch)]

    def linearise(self, unknowns: np.ndarray, rows: np.ndarray) -> Normal:
        shares = self._batches(len(rows))
        return Normal.joined(
            [self.equations(self.projected[rows[s]], self.slopes(unknowns[s], rows[s]), self.tests) for s in shares]
        )

    def solve(self, population: Population | None = None) -> np.ndarray:
        """(signal, output). Where unknowns enter nonlinearly, the best of a few starting points."""
        heads, signals = self.experiment.heads, len(self.experiment)
        self.prior = Prior.of(heads, signals, population)
        if self.linear:
            origin = np.tile(heads.typical, (signals, 1))
            return self._unbiased(_optimum(_Quadratic(self, origin), origin).unknowns)
        starts = [population.mean] if population else [heads.typical * factor for factor in (1, 0.2, 5)]
        optima = [_optimum(self, np.tile(start.clip(heads.lower, heads.upper), (signals, 1))) for start in starts]
        logs = [np.log(optimum.normal.squares + self.least_variance).sum(axis=1) for optimum in optima]
        best = np.argmin([self.prior.sharing.total(np.nan_to_num(own, nan=1e9)) for own in logs], axis=0)
        return self._unbiased(np.array([optimum.unknowns for optimum in optima])[best, np.arange(signals)])

    @np.errstate(all="ignore")
    def _unbiased(self, unknowns: np.ndarray) -> np.ndarray:
        """Noise in the terms pulls least squares towards 0, most of all where they nearly cancel. With every other
        frame's sign turned only the noise is left, and its part of the normal equations is taken off.
        """
        heads, rows, sharing = self.experiment.heads, np.arange(len(unknowns)), self.prior.sharing
        if self._is_clean or heads.in_function.any() or self.prior.population or len(self.times) < _FRAMES_FOR_NOISE:
            return unknowns
        if not np.median(self._less_noise(unknowns[:8], rows[:8], weighted=False)[2]) > _NOISE_SHARE:
            return unknowns
        for _ in range(3):
            parts = [
                self._less_noise(unknowns[some], rows[some], weighted=True)[:2] for some in self._batches(len(rows))
            ]
            (matrix, gradient), belief = (
                map(np.concatenate, zip(*parts, strict=True)),
                self.prior.equations(unknowns, rows),
            )
            unknowns = heads.clipped(unknowns + sharing.step(matrix + belief[0], gradient + belief[1]))
        return unknowns

    def _less_noise(self, unknowns: np.ndarray, rows: np.ndarray, weighted: bool) -> tuple[np.ndarray, ...]:
        """The matrix, the gradient, and about the largest share of noise in any combination of the terms.

        `weighted` gives each equation the weight of its own noise, which is far larger for slow tests of short waves.
        """
        slopes, projected, tests = self.slopes(unknowns, rows), self.projected[rows], self.tests
        of_values, of_rates = (_noise_in(array)[:, :, None] for array in (self.mass * projected, slopes[:, :, 0]))
        weights = (
            (of_values + of_rates * (tests.of_rates**2).sum(axis=1)[:, None] + 1e-300) ** -0.5 if weighted else 1.0
        )
        whole, noise = (self.equations(projected, slopes, own, weights) for own in (tests, tests.alternating()))
        variance = whole.squares / self.counts[rows] + 1e-300
        (matrix, gradient), (of_noise, pull) = (map(np.nan_to_num, own.weighed(variance)) for own in (whole, noise))
        shares = np.einsum("sij,sji->s", invert(matrix), of_noise)
        # Never so much that the equations would be all but singular.
        taken = np.minimum(1, _MOST_NOISE / (shares + 1e-300))[:, None]
        return matrix - taken[..., None] * of_noise, gradient - taken * pull, shares


def _noise_in(values: np.ndarray) -> np.ndarray:
    """The variance along (..., frame, mode) of what is white in time, as the signal is not."""
    return (np.diff(values, 3, axis=-2) ** 2).mean(axis=-2) / 20


def _optimum(objective: Objective, guess: np.ndarray) -> Optimum:
    optimum, prior = Optimum.at(objective, guess), objective.prior
    if len(rows := optimum.usable(prior, np.arange(len(guess)))):
        minimise(objective, optimum, rows)
        if prior.functions or prior.population or objective.counts.shape[1] > 1:
            maximise_evidence(objective, optimum, rows)
            minimise(objective, optimum, rows)
    return optimum


class _Quadratic:
    """A linear weak form, evaluated once."""

    longest_step = math.inf

    def __init__(self, form: WeakForm, origin: np.ndarray) -> None:
        self.origin, self.normal = origin, form.linearise(origin, np.arange(len(origin)))
        self.prior, self.counts, self.stated, self.variance = form.prior, form.counts, form.stated, form.variance
        self.absorbed = form.absorbed
        # Away from the origin the sum of squares is a difference of large numbers.
        self.least_variance = self.resolution = np.fmax(form.least_variance, 1e-13 * self.normal.squares)

    def sharpen(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), bool)

    def squares(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.linearise(unknowns, rows).squares

    def linearise(self, unknowns: np.ndarray, rows: np.ndarray) -> Normal:
        return self.normal[rows].after(unknowns - self.origin[rows])
