"""Derivatives through Runge-Kutta-Chebyshev steps. A step keeps the state of each stage."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.sweeps.passage import Taken, pulls, pushes, rate_change, replays, weigh_rate
from pdedsl.solve.time.block import Block, add_scaled, advance, close, combine, copy, stage
from pdedsl.solve.time.chebyshev import MOST_STAGES, STAGES_A_STEP, set_weights


class Recurrence(NamedTuple):
    weights: np.ndarray
    # Three rotating stages, what belongs to the first rate, and a spare.
    arrays: np.ndarray

    def memory(self, costs: np.ndarray) -> np.ndarray:
        return np.rint(costs * STAGES_A_STEP).astype(int) * self.arrays.shape[1]

    def forget(self) -> None:
        pass


def workspace(size: int) -> Recurrence:
    return Recurrence(np.zeros((MOST_STAGES + 1, 6)), np.zeros((5, size)))


@helper
def _stages(work: Recurrence, step: Taken) -> int:
    stages = int(step.cost * STAGES_A_STEP + 0.5)
    set_weights(work.weights, stages)
    return stages


@replays(Recurrence)
def _replay(work: Recurrence, block: Block, kept: np.ndarray, step: Taken, out: np.ndarray, wants_end: bool) -> None:
    stages, size, first, dt = _stages(work, step), len(out), work.arrays[3], step.dt
    advance(block, kept, block.zeros, first, 1.0, step.t)
    combine(block, kept[size : 2 * size], (1.0, dt * work.weights[1, 3], 0.0, 0.0), (kept, first, kept, kept))
    for k in range(2, stages + 1):
        w, old, older = work.weights[k], kept[(k - 1) * size :], kept[(k - 2) * size :]
        if k == stages and not wants_end:
            close(block, old, step.t + w[5] * dt)
            break
        target, terms = out if k == stages else kept[k * size :], (old, older, kept, first)
        stage(block, (w[0], w[1], w[2], dt * w[3]), terms, work.arrays[4], target, dt * w[4], step.t + w[5] * dt)


@pushes(Recurrence)
def _push(work: Recurrence, block: Block, tangent: Block, kept: np.ndarray, step: Taken, change: np.ndarray) -> None:
    stages, first, spare, dt = _stages(work, step), work.arrays[3], work.arrays[4], step.dt
    rate_change(tangent, change, kept, first, dt, step.t)
    copy(change, work.arrays[0])
    combine(block, work.arrays[1], (1.0, work.weights[1, 3], 0.0, 0.0), (change, first, change, change))
    for k in range(2, stages + 1):
        w, old, older, new = work.weights[k], work.arrays[(k - 1) % 3], work.arrays[(k - 2) % 3], work.arrays[k % 3]
        rate_change(tangent, old, kept[(k - 1) * len(change) :], spare, dt * w[4], step.t + w[5] * dt)
        for j in range(len(new)):
            new[j] = w[0] * old[j] + w[1] * older[j] + w[2] * change[j] + w[3] * first[j] + spare[j]
    copy(work.arrays[stages % 3], change)


@pulls(Recurrence)
def _pull(work: Recurrence, block: Block, adjoint: Block, kept: np.ndarray, step: Taken, weights: np.ndarray) -> None:
    stages, first, dt = _stages(work, step), work.arrays[3], step.dt
    copy(weights, work.arrays[stages % 3])
    for array in (work.arrays[(stages + 1) % 3], first, weights):
        copy(block.zeros, array)
    for k in range(stages, 0, -1):
        own, later, earlier = work.arrays[k % 3], work.arrays[(k + 1) % 3], work.arrays[(k - 1) % 3]
        mu, nu = work.weights[k, 0], work.weights[k + 1, 1] if k < stages else 0.0
        keep, pull, gain, share = work.weights[k, 2:]
        for j in range(len(own)):
            earlier[j] = mu * own[j] + nu * later[j]
            weights[j] += keep * own[j]
            first[j] += pull * own[j]
        if k > 1:
            weigh_rate(adjoint, own, kept[(k - 1) * len(own) :], earlier, dt * gain, step.t + share * dt)
    add_scaled(1.0, work.arrays[0], weights)
    weigh_rate(adjoint, first, kept, weights, dt, step.t)
