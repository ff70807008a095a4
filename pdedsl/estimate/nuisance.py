"""The start and any measured boundary as unknowns in a reduced basis.

Taking a noisy frame as the exact start biases the coefficients and shrinks their intervals. So each is a base from
the data plus a smooth correction that the fit finds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import sympy as sp

from pdedsl.estimate.bases import Basis
from pdedsl.estimate.experiment import CLEAN, Experiment, position_of
from pdedsl.language.family import Axis
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.resample import resample
from pdedsl.solve.space.splines import apply_along
from pdedsl.solve.space.starts import formula_on_grid, split_parts

# Basis functions along each axis, by number of axes.
_MOST_TERMS = {1: 160, 2: 13, 3: 5}
_MOST_BOUNDARY_TERMS = 40
# The precision of a prior that no data can move.
_HELD = 1e40


def _with_margin(count: float, axes: int) -> int:
    """Later frames show more of the start than the first one does. Along several axes the margins multiply."""
    return round(count * (1.3 if axes == 1 else 1.0)) + 2


@dataclass(frozen=True)
class _Part:
    """One real state's start: base + basis @ (smooth + unknowns)."""

    formula: sp.Expr | None = None
    imaginary: bool = False
    # (signal, *lattice coordinates): what the basis cannot hold, where that is more than noise.
    base: np.ndarray | None = None
    bases: tuple[Basis, ...] = ()
    smooth: np.ndarray | None = None
    size: np.ndarray | None = None
    # The prior's standard deviation, in multiples of `size`.
    slack: float = 1.0

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(basis.count for basis in self.bases)

    @property
    def terms(self) -> int:
        return math.prod(self.counts) if self.counts else 0


class Nuisance:
    """`detail` above 1 enriches the bases."""

    def __init__(self, experiment: Experiment, detail: float = 1) -> None:
        self.experiment, self.detail = experiment, detail
        self.frame_coordinates = experiment.lattice.coordinates
        self.noise = np.maximum(experiment.noise, CLEAN * experiment.spread)
        self.is_clean = bool((experiment.noise <= CLEAN * experiment.spread).mean() > 0.75)
        declared = {start.field: start.value for start in experiment.family.starts}
        self.parts = []
        for state in experiment.system.states:
            for k, name in enumerate(state.parts):
                formula = declared.get(state.name)
                exact = state.name in declared or state.algebraic
                self.parts.append(self._estimated(name, exact) if formula is None else _Part(formula, bool(k)))
        self.known = experiment.known.copy()
        self.leeway = experiment.leeway and experiment.leeway.felt_at(experiment.precision)
        self.corrections = [entry for name in experiment.boundaries if (entry := self._boundary(name))]
        signals = len(experiment)
        sizes = [np.tile(part.size[:, None], part.terms) for part in self.parts if part.size is not None]
        if self.leeway:
            slices = experiment.problem.layout.slices
            places = np.r_[*(slices[name] for name in experiment.fixed)]
            self.corrections.append((places, self.leeway.moves, 1 / self.leeway.effects[None]))
        sizes += [np.broadcast_to(size, (signals, len(matrix))) for _, matrix, size in self.corrections]
        # (signal, term): how large a correction could plausibly be.
        self.size = np.concatenate([np.zeros((signals, 0)), *sizes], axis=1)
        self.precision = self.size**-2.0
        slack = np.repeat([part.slack for part in self.parts], [part.terms for part in self.parts])
        self.precision[:, : len(slack)] /= slack**2
        if self.leeway:
            self.precision[:, -len(self.leeway) :] = _HELD

    def _estimated(self, name: str, exact: bool) -> _Part:
        experiment, lattice, axes = self.experiment, self.experiment.lattice, self.experiment.system.axes
        names = [experiment.system.parts[part] for part in experiment.observed]
        position = position_of(name)
        row = names.index(name) if name in names else names.index(position) if position in names else 0
        values, size, noise = lattice.values[:, row, 0], experiment.spread[:, row], self.noise[:, row]
        if exact:
            return _Part(base=values if name in names else np.zeros_like(values))
        is_first_frame = name in names and lattice.times[0] == experiment.sampling.times[0]
        # Clean data fix the start, if they cover the domain as finely as the solver needs; a refit finds out.
        if self.is_clean and is_first_frame and self.detail == 1 and min(map(len, lattice.coordinates)) > 8:
            return _Part(base=values)
        bases = []
        for k, (axis, at) in enumerate(zip(axes, lattice.coordinates, strict=True)):
            basis = Basis.for_state(experiment.system, position if position in names else name, axis)
            most = min(_MOST_TERMS[len(axes)], axis.count or math.inf, max(len(at) * self.detail, 6))
            needed = basis.terms_needed(np.moveaxis(values, 1 + k, -1), at, noise, most)
            bases.append(
                basis.with_count(int(min(_with_margin(needed * self.detail ** (1 / len(axes)), len(axes)), most)))
            )
        if name not in names:
            noise = noise * np.inf
            level = experiment.magnitudes[0].get(name.partition(".")[0], 0) / 2
            values, size = self._first_rate(row) if position in names else (np.full_like(values, level), size)
        smooth = apply_along(list(map(Basis.projector, bases, lattice.coordinates)), values)
        left = values - apply_along(list(map(Basis.matrix, bases, lattice.coordinates)), smooth)
        stands_out = np.sqrt((left**2).reshape(len(left), -1).mean(axis=1)) > 2 * noise
        base = left * stands_out.reshape(-1, *[1] * len(axes)) if stands_out.any() else None
        # A prior around the first frame counts its noise twice and so favours faster decay. That is little beside one
        # signal's error, but it does not shrink with more signals. A full frame fixes the start without a prior.
        is_full = is_first_frame and all(b.count <= len(at) for b, at in zip(bases, lattice.coordinates, strict=True))
        slack = 10 if is_full and len(experiment) > 1 and experiment.heads.shared.any() else 1
        return _Part(None, False, base, tuple(bases), smooth.reshape(len(smooth), -1), 3 * size, slack)

    def _first_rate(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """An observed field's rate of change at its first frame, and how large that might be."""
        experiment, lattice = self.experiment, self.experiment.lattice
        times = lattice.times[:4] - lattice.times[0]
        span = times[-1] or 1.0
        slope = np.linalg.pinv(np.vander(times / span, min(len(times), 3), True))[min(1, len(times) - 1)] / span
        rate = experiment.system.direction * np.tensordot(slope, lattice.values[:, row, :4], (0, 1))
        return rate, experiment.spread[:, row] * len(times) / span

    def _boundary(self, name: str) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray] | None:
        """Smooths a measured boundary in time, and gives where it lies, its basis (term, weight) and its size."""
        spline, experiment = self.experiment.boundaries[name], self.experiment
        if self.is_clean or len(spline.knots) > 1:
            return None
        (knots,), place = spline.knots, experiment.problem.layout.slices[name]
        # The basis runs evenly over the frames, however they are spaced in time.
        frames = np.sort(experiment.system.direction * experiment.lattice.times)
        times = np.linspace(0, 1, len(frames))
        series, basis = spline(frames[None]), Basis(Axis("t", (0.0, 1.0)))
        noise = abs(np.diff(series, min(4, len(times) - 1))).mean(axis=1) * 1.25 / math.sqrt(70)
        count = _with_margin(basis.terms_needed(series, times, noise, _MOST_BOUNDARY_TERMS), 1)
        if count > min(_MOST_BOUNDARY_TERMS, len(times)):
            return None
        from scipy.interpolate import PchipInterpolator

        centres = PchipInterpolator(frames, times)(knots.centres).clip(-0.2, 1.2)
        matrix, coarse = basis.with_count(count).matrix(centres).T, basis.with_count(count).matrix(times)
        self.known[:, place] = series @ np.linalg.pinv(coarse).T @ matrix
        return place, matrix, (3 * series.std(axis=1) + 10 * noise + 1e-300)[:, None]

    def parameters(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(row, parameter), where each row of `unknowns` belongs to the signal in `which`."""
        heads, parameters = self.experiment.heads, self.known[which]
        parameters[:, heads.places_in(self.experiment.problem.layout)] = unknowns[:, : len(heads)]
        at = len(heads) + sum(part.terms for part in self.parts)
        for place, matrix, _ in self.corrections:
            parameters[:, place] += unknowns[:, at : at + len(matrix)] @ matrix
            at += len(matrix)
        return parameters

    def starts(self, unknowns: np.ndarray, which: np.ndarray, grid: Grid) -> np.ndarray:
        """(row, real state, *grid)."""
        experiment, at = self.experiment, len(self.experiment.heads)
        starts = np.zeros((len(which), len(self.parts), *grid.counts))
        signals, row = np.unique(which, return_inverse=True)
        for start, part in zip(starts.swapaxes(0, 1), self.parts, strict=True):
            if part.formula is not None:
                values = formula_on_grid(
                    part.formula, experiment.problem.layout, self.parameters(unknowns, which), grid
                )
                start += split_parts(values, True)[part.imaginary]
            if part.base is not None:
                degree = 5 if self.is_clean else 3
                start += resample(part.base[signals], self.frame_coordinates, grid.coordinates, grid.axes, degree)[row]
            if part.smooth is not None:
                weights = (part.smooth[which] + unknowns[:, at : at + part.terms]).reshape(-1, *part.counts)
                start += apply_along(list(map(Basis.matrix, part.bases, grid.within_windows)), weights)
                at += part.terms
        return starts
