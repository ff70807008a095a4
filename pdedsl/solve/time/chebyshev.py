"""Runge-Kutta-Chebyshev of order 2: explicit, with s stages stable for about 0.65*s^2 times the Euler step's rate.

It suits diffusion in two and three dimensions, where factorising a matrix costs more than the extra stages.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pdedsl.solve.time.block import Block, Step, advance, combine, copy, shared, stage, stepper
from pdedsl.solve.time.errors import jitter, relative_size

# So many stages cost as much as an ordinary step.
STAGES_A_STEP, MOST_STAGES = 30, 2000


class Chebyshev(NamedTuple):
    # The rate at the start, the rate at the end, three rotating stages, and the power method's direction.
    arrays: np.ndarray
    # The spectral radius, and the attempts since it was estimated.
    memory: np.ndarray
    weights: np.ndarray


def workspace(states: Callable[[int], Any]) -> Chebyshev:
    return Chebyshev(states(6), np.zeros(2), np.zeros((MOST_STAGES + 1, 6)))


@shared
def _spectral_radius(work: Chebyshev, block: Block, u: np.ndarray, t: float) -> float:
    """By the power method on differences of the rate, in units of each state's scale."""
    rate, probe, response, direction = work.arrays[0], work.arrays[2], work.arrays[3], work.arrays[5]
    jitter(block, direction)
    size = relative_size(block, direction)
    for _ in range(14):
        combine(block, probe, (1.0, 1e-6 / (size + 1e-100), 0.0, 0.0), (u, direction, block.zeros, block.zeros))
        advance(block, probe, block.zeros, response, 1.0, t)
        combine(block, direction, (1e6, -1e6, 0.0, 0.0), (response, rate, block.zeros, block.zeros))
        size = relative_size(block, direction)
    return 1.25 * size


@shared
def set_weights(weights: np.ndarray, stages: int) -> None:
    """Row k gives stage k from the two before it, the step's start, and dt times the rates at the start and at the
    stage before. Last comes the time of that stage, as a share of the step.
    """
    w0 = 1 + 2 / (13 * stages**2)
    root = math.sqrt(w0 * w0 - 1)
    angle = stages * math.log(w0 + root)
    w1 = math.sinh(angle) * root * root / (math.cosh(angle) * stages * root - w0 * math.sinh(angle))
    # Chebyshev polynomials at w0 with two derivatives, the weights b and the stage times, one and two stages back.
    z1, z2, dz1, dz2, ddz1, ddz2 = w0, 1.0, 1.0, 0.0, 0.0, 0.0
    b1 = b2 = 1 / (2 * w0) ** 2
    time1, time2 = w1 * b1, 0.0
    weights[1, 2], weights[1, 3] = 1.0, time1
    for k in range(2, stages + 1):
        z, dz, ddz = 2 * w0 * z1 - z2, 2 * w0 * dz1 - dz2 + 2 * z1, 2 * w0 * ddz1 - ddz2 + 4 * dz1
        b, row = ddz / dz**2, weights[k]
        mu, nu, gain = 2 * w0 * b / b1, -b / b2, 2 * w1 * b / b1
        row[0], row[1], row[2], row[3], row[4], row[5] = mu, nu, 1 - mu - nu, -gain * (1 - z1 * b1), gain, time1
        time1, time2 = mu * time1 + nu * time2 + gain * z1 * b1, time1
        z1, z2, dz1, dz2, ddz1, ddz2, b1, b2 = z, z1, dz, dz1, ddz, ddz1, b, b1


@stepper(Chebyshev)
def _attempt(
    work: Chebyshev, block: Block, u: np.ndarray, new: np.ndarray, error: np.ndarray, step: Step
) -> tuple[float, float]:
    t, dt, accepted = step.t, step.dt, step.accepted
    first, final = work.arrays[0], work.arrays[1]
    if accepted:
        copy(final, first)
    else:
        advance(block, u, block.zeros, first, 1.0, t)
    work.memory[1] += 1
    if not accepted or work.memory[1] > 100:
        work.memory[0], work.memory[1] = _spectral_radius(work, block, u, t), 0
    stages = min(MOST_STAGES, max(2, 1 + int(math.sqrt(1 + 1.54 * dt * work.memory[0]))))
    set_weights(work.weights, stages)
    copy(u, work.arrays[2])
    combine(block, work.arrays[3], (1.0, dt * work.weights[1, 3], 0.0, 0.0), (u, first, block.zeros, block.zeros))
    for k in range(2, stages + 1):
        if block.abandoned[0]:
            break
        older, old, w = work.arrays[2 + (k - 2) % 3], work.arrays[2 + (k - 1) % 3], work.weights[k]
        out = new if k == stages else work.arrays[2 + k % 3]
        stage(block, (w[0], w[1], w[2], dt * w[3]), (old, older, u, first), error, out, dt * w[4], t + w[5] * dt)
    advance(block, new, block.zeros, final, 1.0, t + dt)
    combine(block, error, (0.8, -0.8, 0.4 * dt, 0.4 * dt), (u, new, first, final))
    return stages / STAGES_A_STEP, 3.0
