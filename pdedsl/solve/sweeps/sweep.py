"""Goes over the steps of one block, forward with a change or backward with weights, a stretch of them at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import helper, inner_loop, lean_entry_point
from pdedsl.codegen.numba_source import WITH_OUTPUTS
from pdedsl.solve.sweeps.passage import Taken, pull, push, replay
from pdedsl.solve.time.block import Block, add_scaled, call, copy, prepare
from pdedsl.solve.time.job import Job, read
from pdedsl.solve.time.tape import Tape


class Course(NamedTuple):
    tape: Tape
    # The first step of each stretch, which has a checkpoint, and at last the number of steps.
    stretches: np.ndarray
    # Where each step's memory would begin if all were kept.
    offsets: np.ndarray
    # The steps before each frame.
    frames: np.ndarray
    # What `replay` keeps of one stretch, and which that is.
    memory: np.ndarray
    loaded: np.ndarray


@helper
def _taken(course: Course, number: int) -> Taken:
    return Taken(course.tape.steps[number, 0], course.tape.steps[number, 1], course.tape.steps[number, 2])


@helper
def _place(course: Course, number: int) -> int:
    """Of a step's memory."""
    return course.offsets[number] - course.offsets[course.stretches[course.loaded[0]]]


@helper
def _load(course: Course, work: Any, block: Block, stretch: int) -> None:
    if course.loaded[0] == stretch:
        return
    course.loaded[0], size, (steps, stride) = stretch, len(block.zeros), course.tape.counts
    first = course.stretches[stretch]
    copy(course.tape.states[first // stride], course.memory[:size])
    for number in range(first, course.stretches[stretch + 1]):
        end, is_known = (
            course.memory[_place(course, number + 1) :][:size],
            (number + 1) % stride == 0 and number + 1 < steps,
        )
        replay(work, block, course.memory[_place(course, number) :], _taken(course, number), end, not is_known)
        if is_known:
            copy(course.tape.states[(number + 1) // stride], end)


@helper
def _recorded(course: Course, block: Block, number: int, t: float, room: np.ndarray) -> None:
    copy(course.memory[_place(course, number) :], room[: len(block.zeros)])
    call(block.kernels.close, block, room, room, room, WITH_OUTPUTS, t)


@lean_entry_point
def sweep_forward(
    course: Course, work: Any, block: Block, tangent: Block, job: Job, lanes: np.ndarray, change: np.ndarray,
    rooms: np.ndarray,
) -> None:  # fmt: skip
    """From a change of the start and of the parameters, to that of the job's values. `rooms` hold two records."""
    prepare(block, 0.0)
    prepare(tangent, 0.0)
    frame: Any = np.int64(0)
    for stretch in range(len(course.stretches) - 1):
        _load(course, work, block, stretch)
        for number in range(course.stretches[stretch], course.stretches[stretch + 1] + 1):
            while frame < len(job.times) and course.frames[frame] == number:
                _recorded(course, block, number, job.times[frame], rooms[0])
                copy(change, rooms[1, : len(change)])
                call(tangent.kernels.close, tangent, rooms[1], rooms[0], rooms[1], WITH_OUTPUTS, job.times[frame])
                read(tangent, job, lanes, rooms[1], frame)
                frame += 1
            if job.abandoned[0]:
                return
            if number < course.stretches[stretch + 1]:
                push(work, block, tangent, course.memory[_place(course, number) :], _taken(course, number), change)


@lean_entry_point
def sweep_backward(
    course: Course, work: Any, block: Block, adjoint: Block, job: Job, lanes: np.ndarray, weights: np.ndarray,
    rooms: np.ndarray,
) -> None:  # fmt: skip
    """From weights of the job's values, to those of the start and of the parameters."""
    prepare(block, 0.0)
    prepare(adjoint, 0.0)
    frame = len(job.times) - 1
    for stretch in range(len(course.stretches) - 2, -1, -1):
        _load(course, work, block, stretch)
        for number in range(course.stretches[stretch + 1], course.stretches[stretch] - 1, -1):
            if job.abandoned[0]:
                return
            if number < course.stretches[stretch + 1]:
                pull(work, block, adjoint, course.memory[_place(course, number) :], _taken(course, number), weights)
            while frame >= 0 and course.frames[frame] == number:
                _recorded(course, block, number, job.times[frame], rooms[0])
                _spread(adjoint, job, len(lanes), rooms[1], frame)
                call(adjoint.kernels.close, adjoint, rooms[1], rooms[0], rooms[1], WITH_OUTPUTS, job.times[frame])
                add_scaled(1.0, rooms[1], weights)
                frame -= 1
    prepare(adjoint, 0.0)


@helper
def _spread(block: Block, job: Job, lanes: int, out: np.ndarray, frame: int) -> None:
    """The adjoint of `read`."""
    rows, index, weight = max(1, len(job.row_nodes)), job.nodes[job.first[frame] :], job.weight[job.first[frame] :]
    count = (job.stops[frame + 1] - job.stops[frame]) // rows
    out[:] = 0.0
    for state in range(job.values.shape[1]):
        for row in range(rows):
            whole, begin = out[state * block.live.shape[1] * lanes :], job.stops[frame] + row * count
            target = block.row if len(job.row_nodes) else whole
            copy(block.zeros, block.row)
            for lane in range(lanes):
                _scatter(job.values[lane, state, begin : begin + count], index, weight, np.uint64(lanes), target[lane:])
            for k in range(job.row_nodes.shape[1]):
                add_scaled(job.row_weight[row, k], target, whole[job.row_nodes[row, k] * len(target) :][: len(target)])


@inner_loop
def _scatter(values: np.ndarray, index: np.ndarray, weight: np.ndarray, lanes: int, target: np.ndarray) -> None:
    # Neighbouring samples share nodes, so with the nodes outermost no sum waits for the one before.
    for k in range(index.shape[1]):
        for row in range(len(values)):
            target[index[row, k] * lanes] += weight[row, k] * values[row]
