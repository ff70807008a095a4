"""The linearly implicit method RODAS of order 4. It damps stiff modes and solves steady equations at each step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper, unshuffled
from pdedsl.solve.time.band import Linear, differentiate, factorise, solve
from pdedsl.solve.time.block import Block, Step, add_scaled, advance, copy, interpolation, stepper

_GAMMA = 0.25
NODES = np.array([0, 0.386, 0.21, 0.63, 1, 1])
TIME = np.array([0.25, -0.1043, 0.1035, -0.0362, 0, 0])
STAGES = np.array(
    [
        [0, 0, 0, 0, 0],
        [1.544, 0, 0, 0, 0],
        [0.9466785280815826, 0.2557011698983284, 0, 0, 0],
        [3.314825187068521, 2.896124015972201, 0.9986419139977817, 0, 0],
        [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 0],
        [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1],
    ]
)
CARRY = np.array(
    [
        [0, 0, 0, 0, 0],
        [-5.6688, 0, 0, 0, 0],
        [-2.430093356833875, -0.2063599157091915, 0, 0, 0],
        [-0.1073529058151375, -9.594562251023355, -20.47028614809616, 0, 0],
        [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160, 0],
        [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054],
    ]
)
# Hairer and Wanner's interpolant of order 3.
_BETWEEN = np.array(
    [
        [10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662],
        [-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872],
    ]
)


class Rosenbrock(NamedTuple):
    linear: Linear
    increments: np.ndarray
    # The rate, its time derivative, and what earlier stages carry over.
    arrays: np.ndarray
    # 1 for each node that evolves, and 0 for those of a steady equation.
    mass: np.ndarray


def workspace(linear: Linear) -> Rosenbrock:
    size, lanes = linear.rates.shape[1], linear.vector.shape[1]
    mass = np.zeros((size // lanes, lanes))
    mass[linear.band.node] = linear.band.mass[:, None]
    return Rosenbrock(linear, np.zeros((6, size)), np.zeros((3, size)), mass.ravel())


@unshuffled
def _later(t: float, by: float) -> tuple[float, float]:
    """A later time, and how much later it is once rounded. Reordered, the sums would give back `by`."""
    later = t + by
    return later, later - t


@helper
def factorise_at(work: Rosenbrock, block: Block, u: np.ndarray, probe: np.ndarray, t: float, dt: float) -> None:
    """The matrix that all stages of a step share."""
    band, matrix = work.linear.band, work.linear.matrix
    differentiate(work.linear, block, u, probe, t, matrix.reshape(-1), 1.0)
    for row in range(len(matrix)):
        for lane in range(matrix.shape[2]):
            matrix[row, band.below, lane] += band.mass[row] / (_GAMMA * dt)
    factorise(work.linear, block)


@stepper(Rosenbrock)
def _attempt(
    work: Rosenbrock, block: Block, u: np.ndarray, new: np.ndarray, error: np.ndarray, step: Step
) -> tuple[float, float]:
    t, dt, rate, drift, carried = step.t, step.dt, work.arrays[0], work.arrays[1], work.arrays[2]
    factorise_at(work, block, u, new, t, dt)
    later, elapsed = _later(t, max(1e-5 * dt, 4e-16 * abs(t)))
    advance(block, u, block.zeros, drift, 1.0, later)
    advance(block, u, block.zeros, rate, 1.0, t)
    for j in range(len(u)):
        drift[j] = (drift[j] - rate[j]) * (dt / elapsed)
    for stage in range(6):
        copy(u, new)
        copy(block.zeros, carried)
        for earlier in range(stage):
            add_scaled(STAGES[stage, earlier], work.increments[earlier], new)
            add_scaled(CARRY[stage, earlier] / dt, work.increments[earlier], carried)
        if stage:
            advance(block, new, block.zeros, rate, 1.0, t + NODES[stage] * dt)
        for j in range(len(u)):
            carried[j] = rate[j] + TIME[stage] * drift[j] + work.mass[j] * carried[j]
        solve(work.linear, block, carried, work.increments[stage])
    add_scaled(1.0, work.increments[5], new)
    copy(work.increments[5], error)
    return 1.0, 4.0


@interpolation(Rosenbrock)
def _interpolate(work: Rosenbrock, u: np.ndarray, new: np.ndarray, share: float, out: np.ndarray) -> None:
    for j in range(len(u)):
        out[j] = u[j] + share * (new[j] - u[j])
    for stage in range(5):
        factor = share * (1 - share) * (_BETWEEN[0, stage] + share * _BETWEEN[1, stage])
        add_scaled(factor, work.increments[stage], out)
