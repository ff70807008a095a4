"""Signals with their own times, inputs or quantities. Each run of them is solved on its own samples alone."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.forward import Forward
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.model.measurements import Part


def latents_of(experiment: Experiment, detail: float = 1, follow: bool = False) -> Latents:
    return Latents(experiment, detail, follow) if experiment.data.runs is None else LatentsOfRuns(experiment, detail)


class LatentsOfRuns(Latents):
    """Runs use the same places among the unknowns for their own latent functions, so each block names its signals."""

    def __init__(self, experiment: Experiment, detail: float) -> None:
        self.experiment, self.blocks, self.starts, self.corrections = experiment, [], [], []
        self.own = [Latents(replace(run.alone, has_maps=False), detail) for run in experiment.runs]
        heads, signals = len(experiment.heads), len(experiment)
        # What is held must be so for every signal, and comes last.
        first_held = heads + max(sum(len(block) for _, block in own.blocks if not block.is_held) for own in self.own)
        self.columns = []
        for run, own in zip(experiment.runs, self.own, strict=True):
            ends, columns = {False: heads, True: first_held}, np.arange(own.count)
            for part, block in own.blocks:
                place = slice(ends[block.is_held], ends[block.is_held] + len(block))
                ends[block.is_held], columns[part] = place.stop, np.arange(place.start, place.stop)
                size = np.ones((signals, *block.size.shape[1:]))
                size[run.rows] = block.size
                channel = None if block.channel is None else int(run.channels[block.channel])
                self.blocks.append((place, replace(block, size=size, channel=channel, signals=run.rows)))
            self.columns.append(columns)
            self.starts += [(slice(0), start) for _, start in own.starts]
        self.count = max([heads, *(place.stop for place, _ in self.blocks)])
        self.first, self.size = np.zeros((signals, self.count)), np.ones((signals, self.count))
        for run, own, columns in zip(experiment.runs, self.own, self.columns, strict=True):
            self.first[np.ix_(run.rows, columns)], self.size[np.ix_(run.rows, columns)] = own.first, own.size

    def under(self, experiment: Experiment) -> Latents:
        other = copy.copy(self)
        other.experiment = experiment
        other.own = [own.under(run.alone) for own, run in zip(self.own, experiment.runs, strict=True)]
        return other

    def weight(self) -> np.ndarray:
        weight = self.experiment.weight.copy()
        for run, own in zip(self.experiment.runs, self.own, strict=True):
            weight[np.ix_(run.rows, run.channels, run.samples)] *= own.weight() > 0
        return weight


class Runs(Forward):
    """Predictions at the samples of other runs have no weight, and are the mean of the signal's own."""

    def __init__(self, latents: LatentsOfRuns, forward_model: Callable[[Latents], Forward]) -> None:
        super().__init__(latents)
        self.columns, self.forwards = latents.columns, list(map(forward_model, latents.own))

    def _each(
        self, unknowns: np.ndarray | None, which: np.ndarray
    ) -> Iterator[tuple[Forward, Part[Experiment], np.ndarray, np.ndarray, np.ndarray]]:
        """For each run that has some of these rows: which they are, their unknowns, and their signals in that run.

        Without `unknowns` it gives their columns.
        """
        for forward, run, columns in zip(self.forwards, self.experiment.runs, self.columns, strict=True):
            if len(rows := np.flatnonzero(np.isin(which, run.rows))):
                forward.most_work = forward.work + self.most_work - self.work
                own = columns if unknowns is None else unknowns[np.ix_(rows, columns)]
                yield forward, run, rows, own, np.searchsorted(run.rows, which[rows])
                self.work = sum(other.work for other in self.forwards)

    def _zeros(self, which: np.ndarray, *more: int) -> np.ndarray:
        return np.zeros((len(which), *self.experiment.values.shape[1:], *more))

    @property
    def has_shocks(self) -> bool:
        return any(forward.has_shocks for forward in self.forwards)

    def use_rough_grid(self, unknowns: np.ndarray, which: np.ndarray) -> None:
        for forward, _, _, own, signals in self._each(unknowns, which):
            forward.use_rough_grid(own, signals)

    def use_grid_for(self, unknowns: np.ndarray, which: np.ndarray, tolerance: float, is_final: bool) -> None:
        for forward, _, _, own, signals in self._each(unknowns, which):
            forward.use_grid_for(own, signals, tolerance, is_final)

    def has_outgrown_grid(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        found = np.zeros(len(which), bool)
        for forward, _, rows, own, signals in self._each(unknowns, which):
            found[rows] = forward.has_outgrown_grid(own, signals)
        return found

    def sharpen(self, which: np.ndarray) -> np.ndarray:
        found = np.zeros(len(which), bool)
        for forward, _, rows, _, signals in self._each(None, which):
            found[rows] = forward.sharpen(signals)
        return found

    def rounding(self, which: np.ndarray) -> np.ndarray:
        found = np.zeros(len(which))
        for forward, _, rows, _, signals in self._each(None, which):
            found[rows] = forward.rounding(signals)
        return found

    def predict(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray:
        found = self._zeros(which)
        for forward, run, rows, own, signals in self._each(unknowns, which):
            values = forward.predict(own, signals)
            found[np.ix_(rows, run.channels)] = values.mean(axis=2, keepdims=True)
            found[np.ix_(rows, run.channels, run.samples)] = values
            found[rows[np.isnan(values[:, 0, 0])]] = np.nan
        return found

    def jvp(self, unknowns: np.ndarray, which: np.ndarray, moves: np.ndarray, factors: np.ndarray) -> np.ndarray:
        found = self._zeros(which, moves.shape[1])
        for forward, run, rows, columns, signals in self._each(None, which):
            own, own_moves = unknowns[np.ix_(rows, columns)], moves[rows][:, :, columns]
            used = np.flatnonzero(own_moves.any(axis=(0, 2)))
            effects = forward.jvp(own, signals, own_moves[:, used], factors[np.ix_(rows, used)])
            found[np.ix_(rows, run.channels, run.samples, used)] = effects
        return found

    def grid_error(self, unknowns: np.ndarray, which: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        found = self._zeros(which)
        for forward, run, rows, own, signals in self._each(unknowns, which):
            places = np.ix_(rows, run.channels, run.samples)
            found[places] = forward.grid_error(own, signals, predicted[places])
        return found

    def doubt(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray | None:
        if not self.has_shocks:
            return None
        found = self._zeros(which)
        for forward, run, rows, own, signals in self._each(unknowns, which):
            if (doubt := forward.doubt(own, signals)) is not None:
                found[np.ix_(rows, run.channels, run.samples)] = doubt
        return found

    def with_boundary(self, whole: Observations, which: np.ndarray) -> Forward:
        other = copy.copy(self)
        other.forwards = self.forwards.copy()
        for forward, _, rows, _, signals in self._each(None, which):
            longer = forward.with_boundary(whole.select_signals(rows).of_one_run(), signals)
            other.forwards[self.forwards.index(forward)] = longer
        return other

    def forecast(
        self, unknowns: np.ndarray, which: np.ndarray, times: np.ndarray, points: np.ndarray,
        covariance: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:  # fmt: skip
        """For signals of one run."""
        ((forward, _, _, columns, signals),) = self._each(None, which)
        own = None if covariance is None else covariance[:, columns[:, None], columns]
        return forward.forecast(unknowns[:, columns], signals, times, points, own)
