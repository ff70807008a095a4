"""Cuts a chaotic signal into short windows, since no single solve can follow all of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdedsl.data.joining import joined
from pdedsl.data.observations import Observations
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.latents import Latents
from pdedsl.estimate.model.stepping import Stepping
from pdedsl.solve.solution import Group
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.space.resample import is_uniform

# Growth of a small disturbance: what counts as chaos over the whole signal, and what one window may have.
_CHAOS = 100.0
_PER_WINDOW = (2.0, 8.0)
_FEWEST_FRAMES = 8


def split_if_chaotic(experiment: Experiment, guess: np.ndarray) -> tuple[Experiment, np.ndarray] | None:
    """The windows as signals that share every unknown, and the time at which each begins."""
    data, family = experiment.data, experiment.family
    frames = len(data.times)
    if experiment.parts or family.time.backward or frames < 2 * _FEWEST_FRAMES:
        return None
    # In a linear system a change grows no faster than the solution itself can.
    growth = 1.0 if experiment.system.is_linear else _growth(experiment, guess)
    if not growth > _CHAOS:
        return None
    # The error of a start that is taken from a noisy frame must stay smaller than the signal.
    noise = np.max(experiment.noise / experiment.spread).clip(1e-9, 1)
    each = np.clip(np.sqrt(1 - noise**2) / noise, *_PER_WINDOW)
    count = min(int(np.ceil(np.log(growth) / np.log(each))), frames // _FEWEST_FRAMES)
    length = frames // count
    # The last window ends with the data, where a forecast begins; a few frames before it may go unused.
    firsts = np.append(np.arange(count - 1) * length, frames - length)

    # A stated start is that of the first window alone.
    family = replace(family, starts=(), unknowns=tuple(replace(unknown, shared=True) for unknown in family.unknowns))
    # Noise in the short waves of a start would set it on another course, so they need the prior of a map.
    windows = replace(experiment, family=family, data=_cut(experiment, firsts, length))
    return replace(windows, has_maps=None if experiment.is_clean else True), data.times[firsts]


def _cut(experiment: Experiment, firsts: np.ndarray, length: int) -> Observations:
    """Windows that differ only in their values are solved side by side, on the clock of the first."""
    data, count = experiment.data, len(firsts)
    given = {name: array[[0] * count] for name, array in data.given.items()}
    parts = [data.select_frames(first, first + length) for first in firsts]
    if experiment.system.autonomous and data.every_point_in_every_frame and is_uniform(data.times):
        values = {name: np.vstack([part.values[name] for part in parts]) for name in data.values}
        std = {name: np.vstack([part.std[name] for part in parts]) for name in data.std}
        return replace(parts[0], values=values, std=std, given=given, labels=None)
    whole = joined(parts, list(np.arange(count)[:, None]), data.axes)
    return replace(whole, given=given, labels=None, runs=np.arange(count))


def _growth(experiment: Experiment, guess: np.ndarray) -> float:
    """By how much a small, smooth, random change of the start has grown at the last frame; 1 if it has levelled off."""
    solves, which = Stepping(Latents(experiment)), np.zeros(1, int)
    unknowns = solves.latents.around(guess)
    solver = experiment.problem.solver(solves.converge(unknowns, which, 3e-2).resolution)
    start = np.repeat(solves.latents.on_grid(unknowns, which, solver.grid), 2, axis=0)
    waves = sum(np.cos(k * k + 2 * np.pi * k * np.arange(start.shape[-1]) / start.shape[-1]) for k in range(1, 13))
    change = 1e-10 * start[0].reshape(len(start[0]), -1).std(axis=1).reshape(-1, *[1] * (start.ndim - 2)) * waves
    start[1] += change
    parameters = np.repeat(solves.latents.parameters(unknowns, which), 2, axis=0)
    times, nowhere = experiment.sampling.times, experiment.data.points[:1]
    middle = solver.run(
        parameters, start, Sampling(times[: 2 * len(times) // 3], nowhere), Group(2), solves.most_steps
    ).last
    last = solver.run(
        parameters, middle, Sampling(times[2 * len(times) // 3 - 1 :], nowhere), Group(2), solves.most_steps
    ).last
    # Relative to the solution's own size: a small seed that multiplies is no chaos, and nor is a shock that shifts.
    gaps = [float(np.std(pair[1] - pair[0]) / (np.std(pair[0]) + 1e-300)) + 1e-300 for pair in (start, middle, last)]
    return gaps[2] / gaps[0] if gaps[2] > 3 * gaps[1] else 1.0
