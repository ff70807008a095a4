"""The linear algebra of the implicit steppers: a banded Jacobian by differences, and its LU factors.

Many lanes are factorised side by side with no pivoting, which the dominant diagonal of an implicit step allows. A
steady equation's rows have no such diagonal, so they are pivoted, lane by lane. A single lane goes that way too.
What readings add outside the band is in `border`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper, inlined, inner_loop, unshuffled
from pdedsl.solve.space.sparsity import Band
from pdedsl.solve.time.block import Block, copy
from pdedsl.solve.time.border import Border, correct, differentiate_readings, eliminate, rate_at_fixed_readings

# The diagonal stays the pivot unless it is under this share of the best, which keeps the band from filling.
_THRESHOLD = 0.01
# A band that reaches no farther than this keeps the values that a row needs in registers.
_WINDOW = 8
_EMPTY = (0.0,) * _WINDOW


class Linear(NamedTuple):
    band: Band
    # (row, column - row + band.below, lane). Side by side, the factors take its place.
    matrix: np.ndarray
    # (row, lane): a right-hand side, and then its solution.
    vector: np.ndarray
    # The rates at the two ends of a difference, and its size at each node.
    rates: np.ndarray
    # Lane by lane, each (lane, row, ...): the rows, the multipliers under each pivot, the pivot's row and the last
    # column of its factor. Empty where lanes go side by side.
    upper: np.ndarray
    lower: np.ndarray
    order: np.ndarray
    # For a narrow band whose rows stayed in place, (lane, 2, row, distance - 1): both factors, with a unit diagonal.
    packed: np.ndarray
    is_packed: np.ndarray
    # (row): what makes rows of different units comparable, and room for one lane's vector.
    weights: np.ndarray
    border: Border


def workspace(size: int, lanes: int, band: Band, border: Border) -> Linear:
    rows, is_pivoted = len(band.node), not band.mass.all()
    apart = lanes * (is_pivoted or lanes == 1)
    return Linear(
        band,
        np.zeros((rows, band.width, lanes)),
        np.zeros((rows, lanes)),
        np.zeros((3, size)),
        np.zeros((apart, rows, band.width + band.below * is_pivoted)),
        np.zeros((apart, rows, band.below)),
        np.zeros((apart, rows, 2), np.int64),
        np.zeros((apart * (max(band.below, band.width - band.below - 1) <= _WINDOW), 2, rows, _WINDOW)),
        np.zeros(apart, bool),
        np.zeros(rows),
        border,
    )


@helper
def differentiate(
    work: Linear, block: Block, u: np.ndarray, probe: np.ndarray, t: float, out: np.ndarray, least: float
) -> None:
    """out = minus the Jacobian, shaped like the matrix, by central differences of many columns at once.

    They span a small part of the state's scale, and down to the `least` share of that where its value is near 0.
    """
    band, lanes, width = work.band, np.uint64(work.matrix.shape[2]), work.matrix.shape[1]
    above, below, nudges, volume = work.rates[0], work.rates[1], work.rates[2], block.live.shape[1]
    for j in range(len(out)):
        out[j] = 0.0
    for state in range(len(block.live)):
        for lane in range(lanes):
            full = 1e-5 * block.scale[state, lane] if block.scale[state, lane] else 1e-8
            for node in range(np.uint64(state * volume), np.uint64((state + 1) * volume)):
                nudges[node * lanes + lane] = min(full, max(1e-3 * abs(u[node * lanes + lane]), least * full))
    copy(u, probe)
    differentiate_readings(work.border, block, probe, t, above, below)
    for colour in range(len(band.column)):
        for turn in range(3):
            sign = (turn == 0) * 1.0 - (turn == 1) * 1.0
            for member in range(band.colour_stops[colour], band.colour_stops[colour + 1]):
                at = np.uint64(band.colour_nodes[member]) * lanes
                if lanes == 1:
                    probe[at] = u[at] + sign * nudges[at]
                    continue
                target, source, nudge = probe[at:], u[at:], nudges[at:]
                for lane in range(lanes):
                    target[lane] = source[lane] + sign * nudge[lane]
            if turn < 2:
                rate_at_fixed_readings(block, probe, work.rates[turn], t)
        for row in range(len(band.node)):
            place = band.column[colour, row]
            if place >= 0:
                to, at = np.uint64(row * width + place) * lanes, np.uint64(band.node[row]) * lanes
                nudged = np.uint64(band.node[row + place - band.below]) * lanes
                if lanes == 1:
                    out[to] = 0.5 * (below[at] - above[at]) / nudges[nudged]
                    continue
                target, plus, minus, nudge = out[to:], above[at:], below[at:], nudges[nudged:]
                for lane in range(lanes):
                    target[lane] = 0.5 * (minus[lane] - plus[lane]) / nudge[lane]


@helper
def factorise(work: Linear, block: Block) -> None:
    band, matrix = work.band, work.matrix
    for row in range(len(matrix) * band.floating.any()):
        # A steady field may be fixed only up to a constant; the slightly heavier diagonal then picks one.
        for lane in range(matrix.shape[2] * band.floating[band.state[row]]):
            matrix[row, band.below, lane] *= 1.0 + 1e-11
    if not len(work.upper):
        _factorise_together(band, matrix, block.abandoned)
    for lane in range(len(work.upper)):
        work.is_packed[lane] = _factorise_lane(work, block, lane) and len(work.packed) > 0
        if work.is_packed[lane]:
            _pack(band, work.upper[lane], work.lower[lane], work.packed[lane])
    for reading in range(len(work.border.states)):
        _solve_band(work, work.border.slopes[reading], work.border.responses[reading])
        eliminate(work.border, band, block, reading)


@helper
def solve(work: Linear, block: Block, rhs: np.ndarray, out: np.ndarray) -> None:
    """For states. `out` may be `rhs`, and only its live nodes are written."""
    _solve_band(work, rhs, out)
    if len(work.border.states):
        correct(work.border, work.band, block, out, len(work.border.states))


@helper
def _solve_band(work: Linear, rhs: np.ndarray, out: np.ndarray) -> None:
    band, lanes = work.band, work.matrix.shape[2]
    if not len(work.upper):
        for row in range(len(band.node)):
            copy(rhs[band.node[row] * lanes :], work.vector[row])
        _substitute_together(band, work.matrix, work.vector)
        for row in range(len(band.node)):
            copy(work.vector[row], out[band.node[row] * lanes : (band.node[row] + 1) * lanes])
    for lane in range(len(work.upper)):
        x = work.weights
        for row in range(len(x)):
            x[row] = rhs[np.uint64(band.node[row] * lanes + lane)]
        if work.is_packed[lane]:
            _substitute_packed(work.packed[lane], work.upper[lane, :, band.below], x)
        else:
            _substitute_lane(band, work.upper[lane], work.lower[lane], work.order[lane], x)
        for state in range(len(band.floating)):
            if band.floating[state]:
                _remove_mean(band, state, x)
        for row in range(len(x)):
            out[np.uint64(band.node[row] * lanes + lane)] = x[row]


@helper
def _remove_mean(band: Band, state: int, x: np.ndarray) -> None:
    total, count = 0.0, 0.0
    for row in range(len(x)):
        if band.state[row] == state:
            total, count = total + band.volume[row] * x[row], count + band.volume[row]
    for row in range(len(x)):
        x[row] -= total / count if band.state[row] == state else 0.0


@helper
def _factorise_together(band: Band, matrix: np.ndarray, abandoned: np.ndarray) -> None:
    """In place; the diagonal keeps the reciprocals of the pivots."""
    lanes = matrix.shape[2]
    for row in range(len(matrix)):
        if abandoned[0]:
            return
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
def _substitute_together(band: Band, matrix: np.ndarray, vector: np.ndarray) -> None:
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


@inner_loop
def subtract(factor: float, source: np.ndarray, target: np.ndarray, count: int) -> None:
    """A short run is spared the set-up of a vector loop."""
    if count > 3:
        for k in range(np.uint64(count)):
            target[k] -= factor * source[k]
        return
    if count > 0:
        target[0] -= factor * source[0]
    if count > 1:
        target[1] -= factor * source[1]
    if count > 2:
        target[2] -= factor * source[2]


@inner_loop
def dot(one: np.ndarray, other: np.ndarray, count: int) -> float:
    total = 0.0
    if count > 3:
        for k in range(np.uint64(count)):
            total += one[k] * other[k]
        return total
    if count > 2:
        total += one[2] * other[2]
    if count > 1:
        total += one[1] * other[1]
    if count > 0:
        total += one[0] * other[0]
    return total


@helper
def _factorise_lane(work: Linear, block: Block, lane: int) -> bool:
    """Gives whether every row stayed in place."""
    band, rows, below = work.band, len(work.matrix), work.band.below
    upper, lower, order = work.upper[lane], work.lower[lane], work.order[lane]
    is_pivoted, is_in_place = upper.shape[1] > band.width, True
    for row in range(rows):
        order[row, 1] = band.last[row]
        for column in range(np.uint64(upper.shape[1])):
            upper[row, column] = work.matrix[row, column, lane] if column < band.width else 0.0
    for row in range(rows * is_pivoted):
        largest = 1e-300
        for column in range(band.first[row], band.last[row] + 1):
            scale = block.scale[band.state[column], lane]
            largest = max(largest, abs(upper[row, column - row + below]) * (scale if scale else 1.0))
        work.weights[row] = 1.0 / largest
    for k in range(rows):
        if block.abandoned[0]:
            break
        order[k, 0] = _pivot(work, upper, order, k) if is_pivoted else k
        is_in_place &= order[k, 0] == k
        upper[k, below] = 1.0 / upper[k, below]
        for row in range(k + 1, band.reach[k] + 1):
            at = np.uint64(k - row + below)
            factor = lower[k, np.uint64(row - k - 1)] = upper[np.uint64(row), at] * upper[k, np.uint64(below)]
            if factor != 0.0:
                subtract(factor, upper[k, below + 1 :], upper[row, k - row + below + 1 :], order[k, 1] - k)
                order[row, 1] = max(order[row, 1], order[k, 1])
    return is_in_place


@helper
def _pack(band: Band, upper: np.ndarray, lower: np.ndarray, packed: np.ndarray) -> None:
    below = np.uint64(band.below)
    for distance in range(np.uint64(band.below)):
        for k in range(np.uint64(len(upper) - 1 - distance)):
            packed[0, k + distance + np.uint64(1), distance] = lower[k, distance]
    for distance in range(np.uint64(band.width - band.below - 1)):
        for k in range(np.uint64(len(upper))):
            packed[1, k, distance] = upper[k, below + distance + np.uint64(1)] * upper[k, below]


@unshuffled
def _less_window(value: float, f: np.ndarray, w: tuple[float, ...]) -> tuple[float, ...]:
    """The window after one more row. Its newest value comes last in the sum, so each row waits for one product only."""
    value = value - f[7] * w[7] - f[6] * w[6] - f[5] * w[5] - f[4] * w[4] - f[3] * w[3] - f[2] * w[2] - f[1] * w[1]
    return value - f[0] * w[0], w[0], w[1], w[2], w[3], w[4], w[5], w[6]


@unshuffled
def _substitute_packed(packed: np.ndarray, inverses: np.ndarray, x: np.ndarray) -> None:
    window: tuple[float, ...] = _EMPTY
    for k in range(np.uint64(len(x))):
        window = _less_window(x[k], packed[0, k], window)
        x[k] = window[0] * inverses[k]
    window = _EMPTY
    for back in range(len(x)):
        row = np.uint64(len(x) - 1 - back)
        window = _less_window(x[row], packed[1, row], window)
        x[row] = window[0]


@inlined
def _pivot(work: Linear, upper: np.ndarray, order: np.ndarray, k: int) -> int:
    """Brings the best row for column k into place, and gives where it was."""
    below, weights = work.band.below, work.weights
    best, size = k, abs(upper[k, below]) * weights[k] / _THRESHOLD
    for row in range(k + 1, work.band.reach[k] + 1):
        if abs(upper[row, k - row + below]) * weights[row] > size:
            best, size = row, abs(upper[row, k - row + below]) * weights[row]
    if best != k:
        for column in range(k, max(order[k, 1], order[best, 1]) + 1):
            one, other = column - k + below, column - best + below
            upper[k, one], upper[best, other] = upper[best, other], upper[k, one]
        order[k, 1], order[best, 1] = order[best, 1], order[k, 1]
        weights[k], weights[best] = weights[best], weights[k]
    return best


@helper
def _substitute_lane(band: Band, upper: np.ndarray, lower: np.ndarray, order: np.ndarray, x: np.ndarray) -> None:
    for k in range(len(x)):
        if order[k, 0] != k:
            x[k], x[order[k, 0]] = x[order[k, 0]], x[k]
        subtract(x[k], lower[k], x[k + 1 :], band.reach[k] - k)
    for k in range(len(x) - 1, -1, -1):
        row = upper[np.uint64(k), band.below :]
        x[np.uint64(k)] = (x[np.uint64(k)] - dot(row[1:], x[k + 1 :], order[np.uint64(k), 1] - k)) * row[0]
