"""Derivatives through Rosenbrock steps of a single lane. A step keeps its increments.

A stage holds the Jacobian times its increment, whose derivative is a difference of two rates' derivatives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.sweeps.passage import Taken, pulls, pushes, rate_change, replays, weigh_rate
from pdedsl.solve.time.band import Linear, dot, solve, subtract
from pdedsl.solve.time.block import Block, Step, add_scaled, attempt, call, close, copy
from pdedsl.solve.time.errors import measure
from pdedsl.solve.time.rosenbrock import CARRY, NODES, STAGES, TIME, Rosenbrock, factorise_at

# The share of an increment that such a difference spans.
_NUDGE = 1e-4


class Increments(NamedTuple):
    stepper: Rosenbrock
    # The changes or the weights of the increments.
    own: np.ndarray
    # A state, and four arrays of changes or weights.
    state: np.ndarray
    arrays: np.ndarray
    # The time and the length of the step whose factors the stepper holds.
    factorised: np.ndarray

    def memory(self, costs: np.ndarray) -> np.ndarray:
        return np.full(len(costs), 7 * len(self.state))

    def forget(self) -> None:
        self.factorised[:] = 0


def workspace(stepper: Rosenbrock) -> Increments:
    size = len(stepper.mass)
    return Increments(stepper, np.zeros((6, size)), np.zeros(size), np.zeros((4, size)), np.zeros(2))


@replays(Increments)
def _replay(work: Increments, block: Block, kept: np.ndarray, step: Taken, out: np.ndarray, wants_end: bool) -> None:
    u = kept[: len(out)]
    yes: Any = np.bool_(True)
    close(block, u, step.t)
    measure(block, u, yes, yes)
    attempt(work.stepper, block, u, out, work.state, Step(step.t, step.dt, yes, yes, yes))
    copy(work.stepper.increments.reshape(-1), kept[len(out) : 7 * len(out)])
    work.factorised[0], work.factorised[1] = step.t, step.dt


@helper
def _factorise(work: Increments, block: Block, kept: np.ndarray, step: Taken) -> None:
    if work.factorised[0] != step.t or work.factorised[1] != step.dt:
        copy(kept, work.state)
        measure(block, work.state, np.bool_(True), np.bool_(True))
        factorise_at(work.stepper, block, work.state, work.arrays[0], step.t, step.dt)
        work.factorised[0], work.factorised[1] = step.t, step.dt


@helper
def _at_stage(work: Increments, block: Block, kept: np.ndarray, step: Taken, stage: int) -> float:
    """Sets the state, and gives its time."""
    copy(kept, work.state)
    for earlier in range(stage):
        add_scaled(STAGES[stage, earlier], kept[(1 + earlier) * len(work.state) :], work.state)
    close(block, work.state, step.t + NODES[stage] * step.dt)
    return step.t + NODES[stage] * step.dt


@helper
def _along_increment(work: Increments, block: Block, kept: np.ndarray, step: Taken, stage: int) -> tuple[float, float]:
    """Sets the state a little way along, and gives its time and how far. A step may begin just after a jump."""
    nudge = -_NUDGE if TIME[stage] < 0 else _NUDGE
    copy(kept, work.state)
    add_scaled(nudge, kept[(1 + stage) * len(work.state) :], work.state)
    close(block, work.state, step.t + nudge * TIME[stage] * step.dt)
    return step.t + nudge * TIME[stage] * step.dt, nudge


@pushes(Increments)
def _push(work: Increments, block: Block, tangent: Block, kept: np.ndarray, step: Taken, change: np.ndarray) -> None:
    _factorise(work, block, kept, step)
    at_start, moved, rate, carried = work.arrays[0], work.arrays[1], work.arrays[2], work.arrays[3]
    rate_change(tangent, change, kept, at_start, 1.0, step.t)
    for stage in range(6):
        t, nudge = _along_increment(work, block, kept, step, stage)
        rate_change(tangent, change, work.state, rate, 1.0, t)
        copy(change, moved)
        copy(block.zeros, carried)
        for earlier in range(stage):
            add_scaled(STAGES[stage, earlier], work.own[earlier], moved)
            add_scaled(CARRY[stage, earlier] / step.dt, work.own[earlier], carried)
        for j in range(len(change)):
            carried[j] = work.stepper.mass[j] * carried[j] + (rate[j] - at_start[j]) / nudge
        t = _at_stage(work, block, kept, step, stage)
        rate_change(tangent, moved, work.state, rate, 1.0, t)
        add_scaled(1.0, rate, carried)
        solve(work.stepper.linear, block, carried, work.own[stage])
    copy(moved, change)
    add_scaled(1.0, work.own[5], change)


@pulls(Increments)
def _pull(work: Increments, block: Block, adjoint: Block, kept: np.ndarray, step: Taken, weights: np.ndarray) -> None:
    _factorise(work, block, kept, step)
    total, moved, solved = work.arrays[0], work.arrays[1], work.arrays[2]
    copy(block.zeros, total)
    for stage in range(6):
        for j in range(len(weights)):
            work.own[stage, j] = (STAGES[5, stage] if stage < 5 else 1.0) * weights[j]
    for stage in range(5, -1, -1):
        _transposed_border(work.stepper.linear, adjoint, kept, step.t, work.own[stage], moved)
        copy(block.zeros, solved)
        _transposed_band(work.stepper.linear, work.own[stage], solved)
        t, nudge = _along_increment(work, block, kept, step, stage)
        weigh_rate(adjoint, solved, work.state, weights, 1.0 / nudge, t)
        add_scaled(-1.0 / nudge, solved, total)
        t = _at_stage(work, block, kept, step, stage)
        copy(block.zeros, moved)
        weigh_rate(adjoint, solved, work.state, moved, 1.0, t)
        add_scaled(1.0, moved, weights)
        for j in range(len(weights)):
            solved[j] *= work.stepper.mass[j] / step.dt
        for earlier in range(stage):
            add_scaled(STAGES[stage, earlier], moved, work.own[earlier])
            add_scaled(CARRY[stage, earlier], solved, work.own[earlier])
    weigh_rate(adjoint, total, kept, weights, 1.0, step.t)


@helper
def _transposed_border(work: Linear, adjoint: Block, u: np.ndarray, t: float, x: np.ndarray, spare: np.ndarray) -> None:
    border = work.border
    for reading in range(len(border.states) - 1, -1, -1):
        share = dot(border.responses[reading], x, len(x)) / (1.0 - border.changes[reading, reading, 0])
        # The first call takes back what the second adds to the weights of the parameters.
        for sign in (-1.0, 1.0):
            copy(adjoint.zeros, spare)
            spare[border.states[reading] * adjoint.live.shape[1]] = sign * share
            call(adjoint.kernels.close, adjoint, spare, u, spare, 0.0, t)
        add_scaled(1.0, spare, x)


@helper
def _transposed_band(work: Linear, rhs: np.ndarray, out: np.ndarray) -> None:
    band, upper, lower, order, x = work.band, work.upper[0], work.lower[0], work.order[0], work.weights
    for row in range(len(x)):
        x[row] = rhs[np.uint64(band.node[row])]
    for state in range(len(band.floating)):
        total, volume = 0.0, 0.0
        for row in range(len(x) * band.floating[state]):
            if band.state[row] == state:
                total, volume = total + x[row], volume + band.volume[row]
        for row in range(len(x) * band.floating[state]):
            x[row] -= band.volume[row] * total / volume if band.state[row] == state else 0.0
    for k in range(len(x)):
        x[k] *= upper[k, band.below]
        subtract(x[k], upper[k, band.below + 1 :], x[k + 1 :], order[k, 1] - k)
    for k in range(len(x) - 1, -1, -1):
        x[k] -= dot(lower[k], x[k + 1 :], band.reach[k] - k)
        if order[k, 0] != k:
            x[k], x[order[k, 0]] = x[order[k, 0]], x[k]
    for row in range(len(x)):
        out[np.uint64(band.node[row])] = x[row]
