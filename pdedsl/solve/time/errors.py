"""The size of a step's error, relative to the range that each state has covered."""

from __future__ import annotations

import math

import numpy as np

from pdedsl.codegen.jit import inlined
from pdedsl.solve.time.block import Block, operation
from pdedsl.solve.time.job import OK, Job

# The least scale as a share of a state's own size and of the largest state's; the share of its squares that counts.
FLOORS = (1e-4, 1e-6, 1e-8)
# Multiples of the golden ratio hold every wave.
JITTER = 0.6180339887
# The share by which the lanes of a group are taken to differ.
_CHANGE = 1e-6


@operation
def measure(block: Block, u: np.ndarray, afresh: bool, keep: bool) -> None:
    """Sets each state's scale to the range of u and of the states that were kept, so that no offset hides an error.

    Only recorded states are kept: beside a flash between two frames, every later error would look small.
    """
    (states, lanes), seen = block.scale.shape, block.seen
    for state in range(states):
        low, high = seen[0, state], seen[1, state]
        for lane in range(lanes):
            low[lane] = np.inf if afresh else seen[2, state, lane]
            high[lane] = -np.inf if afresh else seen[3, state, lane]
        if lanes == 1:
            low[0], high[0] = _range(u[state * block.live.shape[1] :][: block.live.shape[1]], low[0], high[0])
        for node in range(block.live.shape[1] * (lanes > 1)):
            values = u[(state * block.live.shape[1] + node) * lanes :]
            for lane in range(lanes):
                low[lane] = values[lane] if values[lane] < low[lane] else low[lane]
                high[lane] = values[lane] if values[lane] > high[lane] else high[lane]
    # The readings come last, and may be in any units.
    evolving = states
    while evolving > 1 and not _has_any(block.live[evolving - 1]):
        evolving -= 1
    for lane in range(lanes):
        largest = 0.0
        for state in range(states):
            low, high = seen[0, state], seen[1, state]
            if keep:
                seen[2, state, lane], seen[3, state, lane] = low[lane], high[lane]
            block.scale[state, lane] = max(high[lane] - low[lane], FLOORS[0] * abs(high[lane]))
            largest = max(largest, block.scale[state, lane] if state < evolving else 0.0)
        for state in range(evolving):
            block.scale[state, lane] = max(block.scale[state, lane], FLOORS[1] * largest)


@operation
def is_bounded(block: Block, lane: int) -> bool:
    """Whether the lane's states span not much more than those that were kept did."""
    for state in range(len(block.scale)):
        kept = max(abs(block.seen[2, state, lane]), abs(block.seen[3, state, lane]))
        if not block.scale[state, lane] < 10 * kept:
            return False
    return True


@inlined
def _has_any(flags: np.ndarray) -> bool:
    node = 0
    while node < len(flags) and not flags[node]:
        node += 1
    return node < len(flags)


@inlined
def _range(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    for value in values:
        low, high = value if value < low else low, value if value > high else high
    return low, high


@operation
def worst(
    block: Block,
    job: Job,
    signals: np.ndarray,
    new: np.ndarray,
    error: np.ndarray,
    magnify: float,
    waking: bool,
) -> tuple[float, int]:
    """The largest root-mean-square relative error among the lanes that still run, and its lane."""
    (states, lanes), sums = block.scale.shape, block.sums
    for lane in range(lanes):
        sums[0, lane] = 0.0
    for state in range(states):
        for lane in range(lanes):
            sums[1, lane] = sums[2, lane] = 0.0
            # A change to an input that rests at 0 is no millionth of the state but all of it, and needs no magnifying.
            apart = abs(block.scale[state, lane] - block.scale[state, 0]) / (block.scale[state, lane] + 1e-300)
            sums[3, lane] = max(1.0, magnify / max(1.0, apart / _CHANGE))
        squares, sizes, factors = sums[1], sums[2], sums[3]
        if lanes == 1:
            at = state * block.live.shape[1]
            squares[0], sizes[0] = _squares(error[at:], block.live[state]), _squares(new[at:], block.live[state])
        else:
            for node in range(block.live.shape[1]):
                if block.live[state, node]:
                    at = (state * block.live.shape[1] + node) * lanes
                    errors, values = error[at:], new[at:]
                    first = errors[0] if magnify > 1.0 else 0.0
                    for lane in range(lanes):
                        squares[lane] += (first + factors[lane] * (errors[lane] - first)) ** 2
                        sizes[lane] += values[lane] * values[lane]
        for lane in range(lanes):
            # A state that starts at zero has no range yet; its size then stands in.
            size = block.scale[state, lane] ** 2 * block.live.shape[1] + FLOORS[2] * sizes[lane]
            # From exact rest no step has a small relative error, so a very short one passes.
            counts = not (waking and block.scale[state, lane] == 0.0)
            sums[0, lane] += counts * squares[lane] / (size + 1e-300) + 0.0 * sizes[lane]
    largest, where = 0.0, -1
    for lane in range(lanes):
        value = sums[0, lane] if sums[0, lane] == sums[0, lane] else np.inf
        if job.status[signals[lane]] == OK and value >= largest:
            largest, where = value, lane
    return math.sqrt(largest), where


@inlined
def _squares(values: np.ndarray, live: np.ndarray) -> float:
    """Of a single lane, in vectors along its nodes."""
    total = 0.0
    for node in range(len(live)):
        value = values[node]
        total += value * value if live[node] else 0.0
    return total


@operation
def jitter(block: Block, direction: np.ndarray) -> None:
    """Writes a rough pattern as large as each state's scale."""
    states, lanes = block.scale.shape
    for state in range(states):
        for node in range(state * block.live.shape[1], (state + 1) * block.live.shape[1]):
            pattern = node * JITTER - math.floor(node * JITTER) - 0.5
            for lane in range(lanes):
                direction[node * lanes + lane] = pattern * (block.scale[state, lane] + 1e-30)


@operation
def relative_size(block: Block, direction: np.ndarray) -> float:
    """The root mean square in units of the scales. What is not finite becomes 0."""
    (states, lanes), total = block.scale.shape, 0.0
    for state in range(states):
        for lane in range(lanes):
            values, unit = direction[state * block.live.shape[1] * lanes + lane :], block.scale[state, lane] + 1e-30
            squares = _squares(values, block.live[state]) if lanes == 1 else np.inf
            if squares < 1e200:
                total += squares / unit**2
                continue
            for node in range(block.live.shape[1]):
                is_usable = block.live[state, node] and abs(values[node * lanes]) < 1e100
                values[node * lanes] = values[node * lanes] if is_usable else 0.0
                total += (values[node * lanes] / unit) ** 2
    return math.sqrt(total / len(direction))
