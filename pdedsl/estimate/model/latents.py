"""The latent functions of an experiment. A signal's unknowns are its heads, followed by their amplitudes."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from pdedsl.estimate.model.bases import Basis
from pdedsl.estimate.model.blocks import Block, softplus
from pdedsl.estimate.model.corrections import Correction, corrections_of, faces_as_maps
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.maps import Map, Span
from pdedsl.estimate.model.starts import Start, starts_of, uses_maps
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.resample import resample
from pdedsl.solve.space.splines import apply_along
from pdedsl.solve.space.starts import formula_on_grid, split_parts, with_hidden_states


class Latents:
    """`detail` above 1 gives them more modes. Maps stay as they begin, unless they may `follow` the other unknowns."""

    span: Span | None = None

    def __init__(self, experiment: Experiment, detail: float = 1, follow: bool = False) -> None:
        self.experiment, self.blocks = experiment, list[tuple[slice, Block]]()
        self.count = len(experiment.heads)
        as_maps = uses_maps(experiment)
        starts = [] if experiment.family.steady else starts_of(experiment, detail, as_maps)
        maps = [start.map for start in starts if start.map] + (faces_as_maps(experiment) if as_maps else [])
        maps += [_coefficient_map(experiment, name) for name in experiment.mapped]
        self.starts: list[tuple[slice, Start]] = [(self._add(start.block), start) for start in starts]
        self.corrections: list[tuple[slice, Correction]] = [
            (self._add(correction.block), correction)
            for correction in corrections_of(experiment, detail, [m.name for m in maps])
        ]
        if maps:
            count = follow * (1 + self.count - sum(len(block) for _, block in self.blocks if block.is_held))
            self.span = Span.of(maps, self._add(Block("span", np.zeros(count), np.ones(len(experiment)))))
        self.first, self.size = np.zeros((2, len(experiment), self.count))
        for part, block in self.blocks:
            self.first[:, part] = 0 if block.first is None else block.first
            self.size[:, part] = block.size.reshape(len(block.size), -1)
        if not experiment.family.steady:
            self.known, self._sensors = experiment.known.copy(), experiment.lattice.coordinates
            for _, correction in self.corrections:
                if correction.base is not None:
                    self.known[:, self._places(correction)] = correction.base

    def _add(self, block: Block | None) -> slice:
        part = slice(self.count, self.count + len(block or ()))
        if block:
            self.blocks.append((part, block))
        self.count = part.stop
        return part

    def _places(self, correction: Correction) -> np.ndarray:
        return np.r_[*(self.experiment.problem.layout.slices[name] for name in correction.names)]

    def under(self, experiment: Experiment) -> Latents:
        """The same functions for an experiment that differs in its grid, or has longer data."""
        other = copy.copy(self)
        other.experiment = experiment
        return other

    def weight(self) -> np.ndarray:
        """The experiment's weights, less the samples that a prior has used."""
        weight = self.experiment.weight.copy()
        for _, correction in self.corrections:
            if correction.spent is not None:
                weight[:, correction.channel, correction.spent] = 0
        return weight

    def around(self, heads: np.ndarray) -> np.ndarray:
        """All unknowns, from each signal's heads and the first amplitudes."""
        return np.hstack([heads, self.first[:, heads.shape[1] :]])

    def parameters(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The solver's (row, parameter), where each row of `unknowns` belongs to the signal in `which`."""
        heads, parameters = self.experiment.heads, self.known[which]
        parameters[:, heads.places_in(self.experiment.problem.layout)] = unknowns[:, : len(heads)]
        for part, correction in self.corrections:
            amplitudes, modes = unknowns[:, part], correction.modes
            moves = amplitudes @ modes if modes.ndim == 2 else (amplitudes[:, None] @ modes[which])[:, 0]
            places = self._places(correction)
            parameters[:, places] = softplus(parameters[:, places] + moves, correction.softness)
        for name, weights in self.span.function_weights(unknowns, which).items() if self.span else ():
            parameters[:, self.experiment.problem.layout.slices[name]] = weights
        return parameters

    def on_grid(self, unknowns: np.ndarray, which: np.ndarray, grid: Grid) -> np.ndarray:
        """The starts, as (row, real state, *grid)."""
        experiment = self.experiment
        values = np.zeros((len(which), len(self.starts), *grid.counts))
        for state, (part, start) in zip(values.swapaxes(0, 1), self.starts, strict=True):
            if start.formula is not None:
                parameters = self.parameters(unknowns, which)
                whole = formula_on_grid(start.formula, experiment.problem.layout, parameters, grid)
                state += split_parts(whole, True)[start.is_imaginary]
            if start.block:
                amplitudes = unknowns[:, part].reshape(-1, *(start.counts or [1] * len(grid.counts)))
                state += apply_along(list(map(Basis.matrix, start.bases, grid.within_windows)), amplitudes)
            if start.base is not None and start.base[0].size == 1:
                state += start.base[which]
            elif start.base is not None:
                signals, row = np.unique(which, return_inverse=True)
                degree = 5 if experiment.is_clean else 3
                state += resample(start.base[signals], self._sensors, grid.coordinates, grid.axes, degree)[row]
            if start.softness:
                state[:] = softplus(state, start.softness)
        for entry, amplitudes in self.span.split(self.span.amplitudes(unknowns, which)) if self.span else ():
            if not entry.name:
                values[:, entry.state] += entry.change(amplitudes, grid)
        system = experiment.system
        if system.stores or system.readings:
            formulas = {start.field: start.value for start in experiment.family.starts if start.value is not None}
            return with_hidden_states(
                system, values, formulas, experiment.problem.layout, self.parameters(unknowns, which), grid
            )
        return values


def _coefficient_map(experiment: Experiment, name: str) -> Map:
    """One that keeps its sign varies by factors."""
    (unknown,), weights = (u for u in experiment.family.unknowns if u.name == name), experiment.mapped[name]
    sign = 1.0 if unknown.lower >= 0 else -1.0 if unknown.upper <= 0 else 0.0
    size = np.ones(1) if sign else np.maximum(abs(weights).mean(axis=1), experiment.sizes[name] / 10)
    values = np.log((sign * weights).clip(abs(weights).mean() / 100)) if sign else weights
    return replace(
        Map.of_weights(name, experiment.knots[name], values, size, np.inf * size), sign=sign, is_coefficient=True
    )
