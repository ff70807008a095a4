"""The linearly implicit method RODAS of order 4. It damps stiff modes and solves steady equations at each step.

The Jacobian comes from central differences of the kernel, many columns at once. Its band is factorised with the
lanes innermost and no pivoting, which the dominant diagonal of an implicit step allows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.solve.sparsity import Band
from pdedsl.solve.steppers.block import Block, add_scaled, advance, copy, stepper

_GAMMA = 0.25
_NODES = np.array([0, 0.386, 0.21, 0.63, 1, 1])
_TIME = np.array([0.25, -0.1043, 0.1035, -0.0362, 0, 0])
_STAGES = np.array(
    [
        [0, 0, 0, 0, 0],
        [1.544, 0, 0, 0, 0],
        [0.9466785280815826, 0.2557011698983284, 0, 0, 0],
        [3.314825187068521, 2.896124015972201, 0.9986419139977817, 0, 0],
        [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 0],
        [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1],
    ]
)
_CARRY = np.array(
    [
        [0, 0, 0, 0, 0],
        [-5.6688, 0, 0, 0, 0],
        [-2.430093356833875, -0.2063599157091915, 0, 0, 0],
        [-0.1073529058151375, -9.594562251023355, -20.47028614809616, 0, 0],
        [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160, 0],
        [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054],
    ]
)


class Rosenbrock(NamedTuple):
    band: Band
    # (row, column - row + band.below, lane)
    matrix: np.ndarray
    increments: np.ndarray
    # The rate, its time derivative, two for the Jacobian's differences, and what earlier stages carry over.
    arrays: np.ndarray
    # (row, lane)
    vector: np.ndarray
    nudges: np.ndarray


def workspace(size: int, lanes: int, band: Band) -> Rosenbrock:
    rows = len(band.node)
    matrix = np.zeros((rows, band.width, lanes))
    return Rosenbrock(
        band, matrix, np.zeros((6, size)), np.zeros((5, size)), np.zeros((rows, lanes)), np.zeros((2, lanes))
    )


@helper
def _assemble(work: Rosenbrock, block: Block, u: np.ndarray, probe: np.ndarray, t: float, dt: float) -> None:
    """matrix = mass / (gamma * dt) - Jacobian."""
    band, matrix, lanes = work.band, work.matrix, work.matrix.shape[2]
    above, below, nudge, inverse = work.arrays[2], work.arrays[3], work.nudges[0], work.nudges[1]
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            for lane in range(lanes):
                matrix[row, column, lane] = 0.0
    copy(u, probe)
    for colour in range(len(band.colour_state)):
        for lane in range(lanes):
            scale = block.scale[band.colour_state[colour], lane]
            nudge[lane] = 1e-5 * scale if scale else 1e-8
            inverse[lane] = 0.5 / nudge[lane]
        for turn in range(3):
            for member in range(band.colour_stops[colour], band.colour_stops[colour + 1]):
                at = band.colour_nodes[member] * lanes
                target, source = probe[at:], u[at:]
                for lane in range(lanes):
                    target[lane] = source[lane] + (turn == 0) * nudge[lane] - (turn == 1) * nudge[lane]
            if turn < 2:
                advance(block, probe, block.zeros, work.arrays[2 + turn], 1.0, t)
        for row in range(len(matrix)):
            if band.column[colour, row] >= 0:
                target, at = matrix[row, band.column[colour, row]], band.node[row] * lanes
                plus, minus = above[at:], below[at:]
                for lane in range(lanes):
                    target[lane] = (minus[lane] - plus[lane]) * inverse[lane]
    for row in range(len(matrix)):
        diagonal = matrix[row, band.below]
        # A steady field may be fixed only up to a constant; the slightly heavier diagonal then picks one.
        factor, mass = (1.0, 1.0 / (_GAMMA * dt)) if band.mass[row] else (1.0 + 1e-11, 0.0)
        for lane in range(lanes):
            diagonal[lane] = factor * diagonal[lane] + mass


@helper
def _factorise(band: Band, matrix: np.ndarray) -> None:
    """In place; the diagonal keeps the reciprocals of the pivots."""
    lanes = matrix.shape[2]
    for row in range(len(matrix)):
        for pivot in range(band.first[row], row):
            factor, inverse = matrix[row, pivot - row + band.below], matrix[pivot, band.below]
            for lane in range(lanes):
                factor[lane] *= inverse[lane]
            for column in range(pivot + 1, band.last[pivot] + 1):
                target, source = matrix[row, column - row + band.below], matrix[pivot, column - pivot + band.below]
                for lane in range(lanes):
                    target[lane] -= factor[lane] * source[lane]
        diagonal = matrix[row, band.below]
        for lane in range(lanes):
            diagonal[lane] = 1.0 / diagonal[lane]


@helper
def _substitute(band: Band, matrix: np.ndarray, vector: np.ndarray) -> None:
    lanes = matrix.shape[2]
    for row in range(len(matrix)):
        target = vector[row]
        for column in range(band.first[row], row):
            factor, source = matrix[row, column - row + band.below], vector[column]
            for lane in range(lanes):
                target[lane] -= factor[lane] * source[lane]
    for row in range(len(matrix) - 1, -1, -1):
        target, inverse = vector[row], matrix[row, band.below]
        for column in range(row + 1, band.last[row] + 1):
            factor, source = matrix[row, column - row + band.below], vector[column]
            for lane in range(lanes):
                target[lane] -= factor[lane] * source[lane]
        for lane in range(lanes):
            target[lane] *= inverse[lane]


@stepper(Rosenbrock)
def _attempt(
    work: Rosenbrock,
    block: Block,
    u: np.ndarray,
    new: np.ndarray,
    error: np.ndarray,
    t: float,
    dt: float,
    accepted: bool,
) -> float:
    band, lanes = work.band, work.matrix.shape[2]
    rate, drift, carried = work.arrays[0], work.arrays[1], work.arrays[4]
    _assemble(work, block, u, new, t, dt)
    _factorise(band, work.matrix)
    later = t + max(1e-5 * dt, 1e-14 * abs(t))
    advance(block, u, block.zeros, drift, 1.0, later)
    advance(block, u, block.zeros, rate, 1.0, t)
    for j in range(len(u)):
        drift[j] = (drift[j] - rate[j]) * (dt / (later - t))
    for stage in range(6):
        copy(u, new)
        copy(block.zeros, carried)
        for earlier in range(stage):
            add_scaled(_STAGES[stage, earlier], work.increments[earlier], new)
            add_scaled(_CARRY[stage, earlier] / dt, work.increments[earlier], carried)
        if stage:
            advance(block, new, block.zeros, rate, 1.0, t + _NODES[stage] * dt)
        add_scaled(_TIME[stage], drift, rate)
        for row in range(len(band.node)):
            at, target, mass = band.node[row] * lanes, work.vector[row], band.mass[row]
            own, earlier_stages = rate[at:], carried[at:]
            for lane in range(lanes):
                target[lane] = own[lane] + mass * earlier_stages[lane]
        _substitute(band, work.matrix, work.vector)
        for row in range(len(band.node)):
            copy(work.vector[row], work.increments[stage, band.node[row] * lanes : (band.node[row] + 1) * lanes])
    add_scaled(1.0, work.increments[5], new)
    copy(work.increments[5], error)
    return 1.0
