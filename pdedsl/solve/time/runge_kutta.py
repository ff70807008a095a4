"""Explicit Runge-Kutta pairs whose last stage is the next step's first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pdedsl.solve.time.block import Block, Step, add_scaled, advance, copy, stepper

# Each row weighs the earlier stages; the last row weighs the error.
DORMAND_PRINCE = (
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
)
# Order 3. It is a convex mix of Euler steps of half its length, so it adds no oscillation to an upwind scheme.
STRONG_STABILITY = (
    [1 / 2],
    [1 / 2, 1 / 2],
    [1 / 6] * 3,
    [1 / 6, 1 / 6, 1 / 6, 1 / 2],
    [-1 / 12, -1 / 12, -1 / 12, 1 / 4, 0],
)


class RungeKutta(NamedTuple):
    tableau: np.ndarray
    slopes: np.ndarray
    order: float


def workspace(states: Callable[[int], Any], rows: tuple[list[float], ...], order: float) -> RungeKutta:
    return RungeKutta(np.array([row + [0.0] * (len(rows) - len(row)) for row in rows]), states(len(rows)), order)


@stepper(RungeKutta)
def _attempt(
    work: RungeKutta, block: Block, u: np.ndarray, new: np.ndarray, error: np.ndarray, step: Step
) -> tuple[float, float]:
    t, dt, accepted = step.t, step.dt, step.accepted
    slopes, stages = work.slopes, len(work.slopes)
    if accepted:
        copy(slopes[stages - 1], slopes[0])
    else:
        advance(block, u, block.zeros, slopes[0], 1.0, t)
    for row in range(stages):
        is_last = row == stages - 1
        target, share = error if is_last else new, 0.0
        copy(block.zeros if is_last else u, target)
        for earlier in range(row + 1):
            share += work.tableau[row, earlier]
            if work.tableau[row, earlier]:
                add_scaled(dt * work.tableau[row, earlier], slopes[earlier], target)
        if not is_last:
            advance(block, new, block.zeros, slopes[row + 1], 1.0, t + share * dt)
    return 1.0, work.order
