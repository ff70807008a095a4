"""What readings add to the band of an implicit step.

The rates depend on each reading by a column U, and it on the states by a row V, so the matrix is the band less the sum
of the products UV. Sherman and Morrison's formula takes those in one at a time. V is never formed: its product with a
vector is how the reading changes along that vector.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper
from pdedsl.codegen.numba_source import KEEP_READINGS
from pdedsl.solve.space.sparsity import Band
from pdedsl.solve.time.block import Block, call, close, copy

# Differences span this share of a state's scale.
_NUDGE = 1e-5


class Border(NamedTuple):
    # Which states are readings that are one number.
    states: np.ndarray
    # (reading, flat state): U, and its solution under the band and the readings before it.
    slopes: np.ndarray
    responses: np.ndarray
    # (reading + 1, reading, lane): how the readings change along each response, and along the vector at hand.
    changes: np.ndarray
    # The states and the time at which the Jacobian was taken, room for others beside them, and a number for each lane.
    point: np.ndarray
    time: np.ndarray
    probe: np.ndarray
    lengths: np.ndarray


def workspace(states: Sequence[int], size: int, lanes: int) -> Border:
    count, room = len(states), size if states else 0
    return Border(
        np.array(states, np.int64),
        np.zeros((count, size)),
        np.zeros((count, size)),
        np.zeros((count + 1, count, lanes)),
        np.zeros(room),
        np.zeros(1),
        np.zeros(room),
        np.zeros(lanes),
    )


@helper
def rate_at_fixed_readings(block: Block, u: np.ndarray, out: np.ndarray, t: float) -> None:
    call(block.kernels.close, block, u, u, u, KEEP_READINGS, t)
    call(block.kernels.advance, block, u, block.zeros, out, 1.0, t)


@helper
def differentiate_readings(
    border: Border, block: Block, u: np.ndarray, t: float, above: np.ndarray, below: np.ndarray
) -> None:
    """Brings the readings of u up to date, and finds each U."""
    close(block, u, t)
    copy(u, border.point)
    border.time[0], lanes, volume = t, len(border.lengths), block.live.shape[1]
    for reading, state in enumerate(border.states):
        first = state * volume * lanes
        for lane in range(lanes):
            size = max(block.scale[state, lane], abs(u[first + lane]))
            # Far ahead of a front, a reading is so small that its nudge would underflow.
            border.lengths[lane] = _NUDGE * (size if size > 1e-150 else 1e-3)
        for turn in range(2):
            copy(u, border.probe)
            for node in range(volume):
                for lane in range(lanes):
                    border.probe[first + node * lanes + lane] += (1 - 2 * turn) * border.lengths[lane]
            rate_at_fixed_readings(block, border.probe, below if turn else above, t)
        for node in range(len(u) // lanes):
            for lane in range(lanes):
                j = np.uint64(node * lanes + lane)
                border.slopes[reading, j] = 0.5 * (above[j] - below[j]) / border.lengths[lane]


@helper
def _project(border: Border, band: Band, block: Block, x: np.ndarray, changes: np.ndarray) -> None:
    """changes = V x, as (reading, lane)."""
    lanes, lengths, probe = len(border.lengths), border.lengths, border.probe
    lengths[:] = 1e-150
    for row in range(len(band.node)):
        values, scales = x[band.node[row] * lanes :], block.scale[band.state[row]]
        for lane in range(lanes):
            lengths[lane] = max(lengths[lane], abs(values[lane]) / (scales[lane] if scales[lane] else 1e-3))
    for lane in range(lanes):
        lengths[lane] = _NUDGE / lengths[lane]
    changes[:] = 0.0
    copy(border.point, probe)
    for sign in (1.0, -1.0):
        for row in range(len(band.node)):
            at = band.node[row] * lanes
            target, point, values = probe[at:], border.point[at:], x[at:]
            for lane in range(lanes):
                target[lane] = point[lane] + sign * lengths[lane] * values[lane]
        close(block, probe, border.time[0])
        for reading, state in enumerate(border.states):
            first = state * block.live.shape[1] * lanes
            for lane in range(lanes):
                change = probe[first + lane] - border.point[first + lane]
                changes[reading, lane] += 0.5 * sign * change / lengths[lane]


@helper
def correct(border: Border, band: Band, block: Block, x: np.ndarray, readings: int) -> None:
    """Turns a solution under the band into one under the band and the first so many readings."""
    lanes, changes, shares = len(border.lengths), border.changes[-1], border.lengths
    _project(border, band, block, x, changes)
    for reading in range(readings):
        for lane in range(lanes):
            shares[lane] = changes[reading, lane] / (1.0 - border.changes[reading, reading, lane])
            for other in range(len(changes)):
                changes[other, lane] += shares[lane] * border.changes[reading, other, lane]
        for node in band.node:
            target, response = x[node * lanes :], border.responses[reading, node * lanes :]
            for lane in range(lanes):
                target[lane] += shares[lane] * response[lane]


@helper
def eliminate(border: Border, band: Band, block: Block, reading: int) -> None:
    """Takes a reading in, once its response holds the solution of its U under the band."""
    correct(border, band, block, border.responses[reading], reading)
    copy(border.changes[-1].reshape(-1), border.changes[reading].reshape(-1))
