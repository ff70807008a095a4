"""Derivatives through explicit Runge-Kutta steps, FTCS among them. A step keeps the state of each stage."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.sweeps.passage import Taken, pulls, pushes, rate_change, replays, weigh_rate
from pdedsl.solve.time.block import Block, add_scaled, advance, close, copy


class Stages(NamedTuple):
    # Row k gives the state of stage k + 1, and the last row the step's end.
    tableau: np.ndarray
    # Each stage's time, as a share of the step.
    shares: np.ndarray
    slopes: np.ndarray
    spare: np.ndarray

    def memory(self, costs: np.ndarray) -> np.ndarray:
        return np.full(len(costs), self.slopes.size)

    def forget(self) -> None:
        pass


def workspace(tableau: np.ndarray, size: int) -> Stages:
    return Stages(tableau, np.append(0, tableau[:-1].sum(axis=1)), np.zeros((len(tableau), size)), np.zeros(size))


@helper
def _add_slopes(work: Stages, row: int, dt: float, target: np.ndarray) -> None:
    for earlier in range(row + 1):
        if work.tableau[row, earlier]:
            add_scaled(dt * work.tableau[row, earlier], work.slopes[earlier], target)


@replays(Stages)
def _replay(work: Stages, block: Block, kept: np.ndarray, step: Taken, out: np.ndarray, wants_end: bool) -> None:
    """A single stage is an Euler step, which takes one pass through memory."""
    size, last = len(out), len(work.slopes) - 1
    for row in range(last + 1):
        state, t = kept[row * size :][:size], step.t + work.shares[row] * step.dt
        if row == last and not wants_end:
            close(block, state, t)
            break
        if not last:
            advance(block, state, state, out, step.dt, t)
            break
        advance(block, state, block.zeros, work.slopes[row], 1.0, t)
        target = out if row == last else kept[(row + 1) * size :][:size]
        copy(kept, target)
        _add_slopes(work, row, step.dt, target)


@pushes(Stages)
def _push(work: Stages, block: Block, tangent: Block, kept: np.ndarray, step: Taken, change: np.ndarray) -> None:
    last = len(work.slopes) - 1
    for row in range(last + 1):
        t = step.t + work.shares[row] * step.dt
        rate_change(tangent, work.spare if row else change, kept[row * len(change) :], work.slopes[row], 1.0, t)
        if row < last:
            copy(change, work.spare)
        _add_slopes(work, row, step.dt, work.spare if row < last else change)


@pulls(Stages)
def _pull(work: Stages, block: Block, adjoint: Block, kept: np.ndarray, step: Taken, weights: np.ndarray) -> None:
    """Here `slopes` holds the weights of each stage's state."""
    last = len(work.slopes) - 1
    for row in range(last, -1, -1):
        for j in range(len(weights)):
            work.spare[j] = work.tableau[last, row] * weights[j]
        for later in range(row, last):
            add_scaled(work.tableau[later, row], work.slopes[later + 1], work.spare)
        if row:
            copy(block.zeros, work.slopes[row])
        target, t = work.slopes[row] if row else weights, step.t + work.shares[row] * step.dt
        weigh_rate(adjoint, work.spare, kept[row * len(weights) :], target, step.dt, t)
    for row in range(1, last + 1):
        add_scaled(1.0, work.slopes[row], weights)
