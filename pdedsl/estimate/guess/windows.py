"""Cuts a chaotic signal into short windows, since no single solve can follow all of it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from pdedsl.data.joining import joined
from pdedsl.data.observations import Observations
from pdedsl.estimate.guess.weak import WeakForm, has_weak_form, is_logged_whole
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.model.stepping import Stepping
from pdedsl.solve.solution import Group
from pdedsl.solve.space.grid import Sampling

# Growth of a small disturbance: what counts as chaos over the whole signal, and what one window may have.
_CHAOS = 100.0
_PER_WINDOW = (2.0, 8.0)
_FEWEST_FRAMES = 8
# A step between readings is a gap if it is this many times as long as usual.
_GAP = 4
# One solution may idle for a while, so a few like it are tried: with these shares off the start and the guess.
_SOLUTIONS, _APART, _OFF = 4, 0.2, 0.05
# The size of the change, to which it is brought back after each of so many legs, lest it level off at the signal's.
_CHANGE, _LEGS = 1e-10, 6


@dataclass(frozen=True)
class Windows:
    """Of `length` frames within the `stretches` of one signal, with a `guess` (1, output) of its heads."""

    whole: Experiment
    stretches: list[range]
    length: int
    guess: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        """The last window ends with the data, where a forecast begins; a few frames before it may go unused."""
        frames, length = len(self.whole.data.times), self.length
        inner = [first for own in self.stretches for first in own[: max(0, len(own) - length + 1) : length]]
        return np.array([0, *(first for first in inner if length <= first <= frames - 2 * length), frames - length])

    @property
    def as_signals(self) -> Experiment:
        """They share every unknown. A stated start is that of the first window alone."""
        family = self.whole.family
        family = replace(family, starts=(), unknowns=tuple(replace(own, shared=True) for own in family.unknowns))
        # Noise in the short waves of a start would set it on another course, so they need the prior of a map.
        has_maps = True if family.space_names and not self.whole.is_clean else None
        return replace(self.whole, family=family, data=_cut(self.whole, self.firsts, self.length), has_maps=has_maps)

    def shorter(self, guess: np.ndarray) -> Windows | None:
        """For lumped states."""
        if self.whole.family.space_names or self.length < 2 * _FEWEST_FRAMES:
            return None
        return replace(self, length=self.length // 2, guess=guess)


def split_if_chaotic(experiment: Experiment, guess: np.ndarray | None) -> Windows | None:
    data, family = experiment.data, experiment.family
    frames = len(data.times)
    # In a linear system a change grows no faster than the solution itself can.
    if experiment.parts or family.time.backward or frames < 2 * _FEWEST_FRAMES or experiment.system.is_linear:
        return None
    if guess is None:
        if not is_logged_whole(experiment):
            return None
        guess = WeakForm(experiment).solve()
    is_read = np.asarray(np.isfinite(list(data.values.values())).all(axis=(0, 1)))
    stretches = _stretches(data.times, np.unique(data.frame[is_read]))
    guess = _guess_between_gaps(experiment, is_read, stretches, guess)
    growth = _growth(experiment, guess)
    if not growth > _CHAOS:
        return None
    # The error of a start that is taken from a noisy frame must stay smaller than the signal.
    noise = np.max(experiment.noise / experiment.spread).clip(1e-9, 1)
    # Among a few states it grows far faster at some times than on average, which a field evens out.
    each = np.clip(np.sqrt(1 - noise**2) / noise * bool(family.space_names), *_PER_WINDOW)
    count = np.ceil(np.log(growth) / np.log(each) * frames * np.median(np.diff(data.times)) / np.ptp(data.times))
    length = min(max(int(frames // count), _FEWEST_FRAMES), max(map(len, stretches)), frames // 2)
    return Windows(experiment, stretches, length, guess)


def _stretches(places: np.ndarray, read: np.ndarray) -> list[range]:
    """The indices of the places between gaps, of which those in `read` have readings."""
    steps = np.diff(places[read])
    if len(steps) < 2:
        return [range(len(places))]
    usual = np.maximum(np.median(steps), np.maximum(np.append(0, steps[:-1]), np.append(steps[1:], 0)))
    return [range(own[0], own[-1] + 1) for own in np.split(read, 1 + np.flatnonzero(steps > _GAP * usual))]


def _guess_between_gaps(
    experiment: Experiment, is_read: np.ndarray, stretches: list[range], guess: np.ndarray
) -> np.ndarray:
    """The weak form bridges a gap with a straight line, which is nothing like chaos."""
    data, longest = experiment.data, max(stretches, key=len)
    keep = (data.frame >= longest.start) & (data.frame < longest.stop)
    for axis, line in enumerate(data.grid if data.grid and not experiment.family.has_measured_boundary else ()):
        index = np.searchsorted(line, data.points[:, axis])[data.point]
        widest = max(_stretches(line, np.unique(index[is_read])), key=len)
        keep &= (index >= widest.start) & (index < widest.stop)
    if keep.all():
        return guess
    unbroken = replace(experiment, data=data.select_samples(keep))
    return WeakForm(unbroken).solve() if has_weak_form(unbroken) or is_logged_whole(unbroken) else guess


def _cut(experiment: Experiment, firsts: np.ndarray, length: int) -> Observations:
    """Windows that differ only in their values are solved side by side, on the clock of the first."""
    data, count = experiment.data, len(firsts)
    given = {name: array[[0] * count] for name, array in data.given.items()}
    parts = [data.select_frames(first, first + length) for first in firsts]
    clocks = np.array([part.times - part.times[0] for part in parts])
    is_in_step = np.ptp(clocks, axis=0).max() < 1e-6 * clocks.max()
    if experiment.system.autonomous and data.every_point_in_every_frame and is_in_step:
        values = {name: np.vstack([part.values[name] for part in parts]) for name in data.values}
        std = {name: np.vstack([part.std[name] for part in parts]) for name in data.std}
        return replace(parts[0], values=values, std=std, given=given, labels=None)
    whole = joined(parts, list(np.arange(count)[:, None]), data.axes)
    return replace(whole, given=given, labels=None, runs=np.arange(count))


@np.errstate(all="ignore")
def _growth(experiment: Experiment, guess: np.ndarray) -> float:
    """By how much a small, smooth, random change of the start has grown at the last frame; 1 if it has levelled off."""
    solves, which = Stepping(Latents(experiment)), np.zeros(1, int)
    unknowns = solves.latents.around(guess)
    times, logs = experiment.sampling.times, []
    legs = list(itertools.pairwise(np.linspace(times[0], times[-1], 1 + _LEGS)))
    # Over the whole record no two grids would agree.
    early = solves.converge(unknowns, which, 1e-2, Sampling(np.array(legs[0]), experiment.data.points), effort=0.05)
    solver, most_steps = experiment.problem.solver(early.resolution), 2000 + 20 * int(early.solution.steps.max())
    first = solves.latents.on_grid(unknowns, which, solver.grid)
    states, nodes = first.shape[1], first.shape[-1] if experiment.family.space_names else 1
    phases = np.multiply.outer(np.arange(1, 1 + _SOLUTIONS * states), np.arange(1, 13) ** 2)[..., None]
    waves = np.cos(phases + 2 * np.pi * np.outer(np.arange(1, 13), np.arange(nodes)) / nodes).sum(axis=1)
    waves = waves.reshape(_SOLUTIONS, states, *[1] * (first.ndim - 3), nodes) / waves.std()
    here = np.concatenate([first, first * np.exp(_APART * waves[1:])])
    # By a factor: whatever is added ahead of a front that invades an unstable 0 grows, and that is no chaos.
    change, within = _CHANGE * here * waves, tuple(range(1, first.ndim))

    def gap() -> np.ndarray:
        """Relative to the solution's own size: a small seed that multiplies is no chaos, nor a shock that shifts."""
        return np.std(change, axis=within, keepdims=True) / np.std(here, axis=within, keepdims=True) / _CHANGE

    varied = np.repeat(unknowns, _SOLUTIONS, axis=0)
    varied[1:, : guess.shape[1]] *= 1 + _OFF * np.cos(
        np.outer(np.arange(1, _SOLUTIONS), 2 + np.arange(guess.shape[1])) ** 2
    )
    parameters = np.repeat(
        solves.latents.parameters(experiment.heads.clipped(varied), which.repeat(_SOLUTIONS)), 2, axis=0
    )
    nowhere = experiment.data.points[:1]
    for ends in legs:
        pairs = np.stack([here, here + np.nan_to_num(change / gap())], axis=1).reshape(-1, *first.shape[1:])
        last = solver.run(parameters, pairs, Sampling(np.array(ends), nowhere), Group(2), most_steps).last
        here, change = last[::2], last[1::2] - last[::2]
        logs.append(np.log(gap().ravel()))
    goes_on = np.sum(logs[2 * _LEGS // 3 :], axis=0) > np.log(3)
    growths = np.exp(np.sort(np.where(goes_on, np.sum(logs, axis=0), 0)))
    # Among a few states, chaos and regular motion lie closer together than a guess can tell.
    return float(growths[_SOLUTIONS // 2 if experiment.family.space_names else -1])
