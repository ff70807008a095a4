"""Cuts a chaotic signal into short windows, since no single solve can follow all of it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdedsl.data.joining import joined
from pdedsl.data.observations import Observations
from pdedsl.estimate.guess.weak import WeakForm, has_weak_form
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
# One solution may idle for a while, so a few like it are tried: each is this share off the start.
_SOLUTIONS, _APART = 4, 0.2


class Windows(NamedTuple):
    """Signals that share every unknown, the time at which each begins, and a guess (1, output) of their heads."""

    experiment: Experiment
    begins: np.ndarray
    guess: np.ndarray


def split_if_chaotic(experiment: Experiment, guess: np.ndarray) -> Windows | None:
    data, family = experiment.data, experiment.family
    frames = len(data.times)
    # In a linear system a change grows no faster than the solution itself can.
    if experiment.parts or family.time.backward or frames < 2 * _FEWEST_FRAMES or experiment.system.is_linear:
        return None
    is_read = np.asarray(np.isfinite(list(data.values.values())).all(axis=(0, 1)))
    stretches = _stretches(data.times, np.unique(data.frame[is_read]))
    guess = _guess_between_gaps(experiment, is_read, stretches, guess)
    growth = _growth(experiment, guess)
    if not growth > _CHAOS:
        return None
    # The error of a start that is taken from a noisy frame must stay smaller than the signal.
    noise = np.max(experiment.noise / experiment.spread).clip(1e-9, 1)
    each = np.clip(np.sqrt(1 - noise**2) / noise, *_PER_WINDOW)
    count = np.ceil(np.log(growth) / np.log(each) * frames * np.median(np.diff(data.times)) / np.ptp(data.times))
    length = min(max(int(frames // count), _FEWEST_FRAMES), max(map(len, stretches)), frames // 2)
    # The last window ends with the data, where a forecast begins; a few frames before it may go unused.
    inner = [first for own in stretches for first in own[: len(own) - length + 1 : length] if len(own) >= length]
    firsts = np.array([0, *(first for first in inner if length <= first <= frames - 2 * length), frames - length])

    # A stated start is that of the first window alone.
    family = replace(family, starts=(), unknowns=tuple(replace(unknown, shared=True) for unknown in family.unknowns))
    # Noise in the short waves of a start would set it on another course, so they need the prior of a map.
    windows = replace(experiment, family=family, data=_cut(experiment, firsts, length))
    return Windows(replace(windows, has_maps=None if experiment.is_clean else True), data.times[firsts], guess)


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
    if keep.all() or not has_weak_form(unbroken := replace(experiment, data=data.select_samples(keep))):
        return guess
    return WeakForm(unbroken).solve()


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
    solver = experiment.problem.solver(solves.converge(unknowns, which, 3e-2).resolution)
    first = solves.latents.on_grid(unknowns, which, solver.grid)
    phases = np.outer(np.arange(1, 1 + _SOLUTIONS), np.arange(1, 13) ** 2)[..., None]
    angles = 2 * np.pi * np.outer(np.arange(1, 13), np.arange(first.shape[-1])) / first.shape[-1]
    waves = np.cos(phases + angles).sum(axis=1).reshape(_SOLUTIONS, *[1] * (first.ndim - 2), -1)
    waves /= waves.std()
    starts = np.concatenate([first, first * np.exp(_APART * waves[1:])])
    # By a factor: whatever is added ahead of a front that invades an unstable 0 grows, and that is no chaos.
    states = [np.stack([starts, starts * (1 + 1e-10 * waves)], axis=1).reshape(-1, *first.shape[1:])]
    parameters = np.repeat(solves.latents.parameters(unknowns, which), 2 * _SOLUTIONS, axis=0)
    times, nowhere = experiment.sampling.times, experiment.data.points[:1]
    middle = np.searchsorted(times, (times[0] + 2 * times[-1]) / 3).clip(1, len(times) - 2)
    for own in (times[: middle + 1], times[middle:]):
        states.append(solver.run(parameters, states[-1], Sampling(own, nowhere), Group(2), solves.most_steps).last)
    pairs = np.reshape(states, (3, _SOLUTIONS, 2, -1))
    # Relative to the solution's own size: a small seed that multiplies is no chaos, and nor is a shock that shifts.
    gaps = np.std(pairs[:, :, 1] - pairs[:, :, 0], axis=2) / (np.std(pairs[:, :, 0], axis=2) + 1e-300) + 1e-300
    growths = np.where(gaps[2] > 3 * gaps[1], gaps[2] / gaps[0], 1.0)
    return float(np.sort(growths)[_SOLUTIONS // 2])
