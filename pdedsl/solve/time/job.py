"""What a solve reads and writes, and how a block's signals pass between that and its lanes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper, inner_loop
from pdedsl.codegen.numba_source import WITH_OUTPUTS
from pdedsl.solve.time.block import Block, add_scaled, call, close, copy, operation
from pdedsl.solve.time.tape import Tape

OK, BLEW_UP, STEP_LIMIT = 0, 1, 2
# What is recorded: each signal; how the others of each group differ from its first; the sum of those changes squared.
VALUES, CHANGES, SPREAD = 0, 1, 2


class Events(NamedTuple):
    """A signal's ascending times are times[spans[signal, 0]:spans[signal, 1]]."""

    times: np.ndarray
    spans: np.ndarray


class Job(NamedTuple):
    """Inputs and outputs for all signals."""

    parameters: np.ndarray
    # (signal, node): the start, and afterwards the last state. `inner` places its nodes in the padded array.
    start: np.ndarray
    last: np.ndarray
    inner: np.ndarray
    times: np.ndarray
    # Frame k writes samples stops[k] to stops[k + 1], from rows first[k] onward of `nodes` and `weight`.
    first: np.ndarray
    stops: np.ndarray
    nodes: np.ndarray
    weight: np.ndarray
    # Where the points form a lattice, these interpolate along its first axis, and those above along the others.
    row_nodes: np.ndarray
    row_weight: np.ndarray
    recording: int
    factors: np.ndarray
    # (signal or group, state, sample); for changes, the last axis is (sample, change).
    values: np.ndarray
    status: np.ndarray
    steps: np.ndarray
    # Raised when the caller has stopped waiting.
    abandoned: np.ndarray
    # Where the equations jump, and where else a step must end.
    jumps: Events
    landings: Events
    tape: Tape


@operation
def enter(block: Block, job: Job, signals: np.ndarray, u: np.ndarray) -> None:
    lanes = len(signals)
    for lane in range(lanes):
        copy(job.parameters[signals[lane]], block.parameters[lane])
        start = job.start[signals[lane]]
        for node in range(len(start)):
            u[np.uint64(job.inner[node] * lanes + lane)] = start[node]


@operation
def record(block: Block, job: Job, signals: np.ndarray, u: np.ndarray, frame: int) -> None:
    close(block, u, job.times[frame])
    if len(block.recorded):
        copy(u, block.recorded[: len(u)])
        u = block.recorded
        call(block.kernels.close, block, u, u, u, WITH_OUTPUTS, job.times[frame])
    read(block, job, signals, u, frame)


@helper
def read(block: Block, job: Job, signals: np.ndarray, u: np.ndarray, frame: int) -> None:
    """Writes a frame's samples, from states whose ghosts are set."""
    lanes, rows = len(signals), max(1, len(job.row_nodes))
    index, weight = job.nodes[job.first[frame] :], job.weight[job.first[frame] :]
    count = (job.stops[frame + 1] - job.stops[frame]) // rows
    for state in range(job.values.shape[1]):
        for row in range(rows):
            source, begin = u[state * block.live.shape[1] * lanes :], job.stops[frame] + row * count
            if len(job.row_nodes):
                copy(block.zeros, block.row)
                for k in range(job.row_nodes.shape[1]):
                    add_scaled(job.row_weight[row, k], source[job.row_nodes[row, k] * len(block.row) :], block.row)
                source = block.row
            if job.recording == VALUES:
                for lane in range(lanes):
                    target = job.values[signals[lane], state, begin : begin + count]
                    _read(source[lane:], np.uint64(lanes), index, weight, target)
                continue
            target, changes = job.values[signals[0] // lanes, state], block.sums[0, 1:]
            factors = job.factors[signals[0] + 1 :]
            for k in range(count):
                if job.recording == CHANGES:
                    changes = target[(begin + k) * (lanes - 1) : (begin + k + 1) * (lanes - 1)]
                squares = _differ(source, lanes, index[k], weight[k], factors, changes)
                if job.recording == SPREAD:
                    target[begin + k] = squares


@inner_loop
def _read(source: np.ndarray, lanes: int, index: np.ndarray, weight: np.ndarray, target: np.ndarray) -> None:
    if index.shape[1] == 1:
        for row in range(len(target)):
            target[row] = source[index[row, 0] * lanes]
        return
    for row in range(len(target)):
        total = 0.0
        for k in range(index.shape[1]):
            total += weight[row, k] * source[index[row, k] * lanes]
        target[row] = total


@inner_loop
def _differ(
    source: np.ndarray, lanes: int, index: np.ndarray, weight: np.ndarray, factors: np.ndarray, changes: np.ndarray
) -> float:
    """Writes how each lane differs from the first at one sample, and gives the sum of the squares."""
    squares = 0.0
    for k in range(len(index)):
        values, squares = source[np.int64(index[k]) * lanes :], 0.0
        for lane in range(lanes - 1):
            changes[lane] = (changes[lane] if k else 0.0) + weight[k] * factors[lane] * (values[lane + 1] - values[0])
            squares += changes[lane] * changes[lane]
    return squares


@operation
def leave(block: Block, job: Job, signals: np.ndarray, u: np.ndarray, steps: int) -> None:
    lanes = len(signals)
    for lane in range(lanes):
        signal, is_finite = signals[lane], True
        last, job.steps[signal] = job.last[signal], steps
        for node in range(len(last)):
            last[node] = u[np.uint64(job.inner[node] * lanes + lane)]
            is_finite &= abs(last[node]) < 1e150
        if not is_finite and job.status[signal] == OK:
            job.status[signal] = BLEW_UP
