"""Carries blocks of signals from frame to frame and records them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import entry_point, lean_entry_point
from pdedsl.solve.time.block import (
    Block,
    Step,
    add_scaled,
    advance,
    attempt,
    call,
    close,
    copy,
    interpolate,
    operation,
    prepare,
    shared,
)
from pdedsl.solve.time.errors import is_bounded, measure, worst
from pdedsl.solve.time.job import BLEW_UP, OK, STEP_LIMIT, Events, Job, enter, leave, record
from pdedsl.solve.time.tape import note

_MOST_SETTLING = 40
# The steps after the start or a jump in which the state's range and the step's length are still being found.
_YOUNG = 20
# The share of a time's own size that rounding may move it by.
_HAIR = 2e-15


class Control(NamedTuple):
    tolerance: float
    longest: float
    # By how much one step may exceed the one before.
    growth: float
    most_steps: int
    has_constraints: bool
    # Whether steps may shrink to nothing just because an iteration fails, while the solution stays in bounds.
    may_stall: bool
    # Where lanes are small changes of the first one, the errors of their differences count this many times.
    magnify: float
    # Whether the equations read the clock, and so feel its rounding.
    is_timed: bool
    # For how many steps after a rejection their length is under PI control.
    damped_steps: int
    # Steps end on one frame in so many, and the others are interpolated.
    stride: int


@shared
def _next_event(events: Events, signals: np.ndarray, after: float) -> float:
    """The earliest of any lane."""
    earliest = np.inf
    for signal in signals[: len(signals) * (len(events.times) > 0)]:
        low, high = events.spans[signal, 0], events.spans[signal, 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if events.times[middle] <= after else (low, middle)
        if low < events.spans[signal, 1]:
            earliest = min(earliest, events.times[low])
    return earliest


@shared
def _stretch(job: Job, signals: np.ndarray, now: float, frame: int) -> tuple[float, float, float, bool]:
    """The next stretch without an event: where steps begin and end, its own end, and whether it follows a jump.

    Steps keep a hair's breadth from a jump, so that no rounding puts a stage on its other side.
    """
    hair = _HAIR * max(abs(job.times[0]), abs(job.times[-1]))
    jump, stop = _next_event(job.jumps, signals, now + hair), job.times[frame]
    event = min(jump, _next_event(job.landings, signals, now + hair))
    stop = event if event < stop - hair else stop
    follows_jump = _next_event(job.jumps, signals, now - hair) <= now + hair
    begin = now + hair * follows_jump
    return begin, max(begin, stop - hair * (jump <= stop + hair)), stop, follows_jump


@lean_entry_point
def march_euler(block: Block, job: Job, blocks: np.ndarray, longest: float, states: np.ndarray) -> None:
    """FTCS: forward Euler steps of at most `longest`, shortened to land on each frame and each event."""
    for number in range(len(blocks)):
        signals, steps, dt, now = blocks[number], np.int64(0), 0.0, job.times[0]
        enter(block, job, signals, states[0])
        record(block, job, signals, states[0], np.int64(0))
        for frame in range(1, len(job.times)):
            while now < job.times[frame]:
                begin, end, now, _ = _stretch(job, signals, now, frame)
                count = max(1, math.ceil((end - begin) / longest * (1 - 1e-6)))
                if abs((end - begin) / count - dt) > 1e-12 * dt or not steps:
                    dt = (end - begin) / count
                    prepare(block, dt)
                euler(block, job, states, steps, begin, dt, count)
                steps += count
                if job.abandoned[0]:
                    return
            record(block, job, signals, states[steps % 2], frame)
        leave(block, job, signals, states[steps % 2], steps)


@operation
def euler(block: Block, job: Job, states: np.ndarray, steps: int, begin: float, dt: float, count: int) -> None:
    """`count` steps after the first `steps`, from one of the two states to the other and back."""
    for k in range(count):
        u = states[(steps + k) % 2]
        note(job.tape, u, begin + k * dt, dt, 1.0)
        call(block.kernels.close, block, u, u, u, 0.0, begin + k * dt)
        call(block.kernels.advance, block, u, u, states[(steps + k + 1) % 2], dt, begin + k * dt)
        if job.abandoned[0]:
            return


@lean_entry_point
def march_adaptive(
    block: Block,
    job: Job,
    blocks: np.ndarray,
    control: Control,
    work: Any,
    states: np.ndarray,
) -> None:
    """Steps chosen to meet the tolerance. The lanes of a block share them, so differences between lanes are smooth.

    At the start and after a jump, steps that take no time first settle the steady equations and leave the rest.
    """
    u, new, error = states[0], states[1], states[2]
    # As constants, these would have numba compile each helper again for each value.
    yes: Any = np.bool_(True)
    no: Any = np.bool_(False)
    horizon = job.times[-1] - job.times[0]
    instant = 1e-30 * (horizon if horizon else 1.0)
    for signals in blocks:
        now, settling = job.times[0], _MOST_SETTLING * control.has_constraints
        enter(block, job, signals, u)
        prepare(block, 0.0)
        close(block, u, now)
        measure(block, u, yes, yes)
        dt, steps, spent, kept = 1e-4 * horizon, np.int64(0), 0.0, np.int64(-8 * control.has_constraints)
        # The time and the steps since the start or the last jump.
        age, young, accepted, afresh = 0.0, 0, no, yes
        # By how much the last accepted step could have been longer.
        last_room, damped_until = np.inf, np.int64(0)
        unrecorded: Any = np.int64(0)
        while unrecorded < len(job.times):
            frame = min(unrecorded + control.stride - 1, len(job.times) - 1) if unrecorded else unrecorded
            while (now < job.times[frame] or settling) and spent < control.most_steps and not job.abandoned[0]:
                begin, end, stop, follows_jump = _stretch(job, signals, now, frame)
                span, done = end - begin, 0.0
                if follows_jump and span:
                    dt, age, young, accepted, afresh = min(dt, span / 4), 0.0, 0, no, yes
                    settling = _MOST_SETTLING * control.has_constraints
                    close(block, u, begin)
                    measure(block, u, no, no)
                while (done < span or settling) and spent < control.most_steps and not job.abandoned[0]:
                    count = (
                        1 if settling else math.ceil(min((span - done) / min(dt, control.longest), 1e18) * (1 - 1e-6))
                    )
                    length = instant if settling else min((span - done) / count, 1.01 * dt)
                    step = Step(begin + done, length, accepted, afresh, count == 1 and stop == job.times[frame])
                    cost, power = attempt(work, block, u, new, error, step)
                    spent, steps, young = spent + max(1.0, cost), steps + 1, young + 1
                    if settling:
                        note(job.tape, u, step.t, length, cost)
                        copy(new, error)
                        add_scaled(-1.0, u, error)
                        copy(new, u)
                        close(block, u, begin)
                        measure(block, u, frame == 0, no)
                    # At steps too short ever to finish, it is rounding that is magnified, as on the foot of a tanh.
                    magnify = control.magnify if dt * control.most_steps > horizon else 1.0
                    blur, allowed = _HAIR * abs(step.t) * control.is_timed, control.tolerance
                    waking = length < max(1e-7 * span, 100 * blur)
                    size, lane = worst(block, job, signals, new, error, magnify, waking)
                    if blur > allowed * length and not settling:
                        # Rounding moves each stage by `blur`, so no step can err by less than the state changes in
                        # that time. Where a ramp lifts a state from rest, that is far more than the tolerance.
                        copy(new, error)
                        add_scaled(-1.0, u, error)
                        change = worst(block, job, signals, new, error, magnify, waking)[0]
                        allowed += change * min(blur / length, 0.5) if change < np.inf else 0.0
                        copy(block.zeros, error)
                    size /= allowed
                    if settling:
                        settling = settling - 1 if 1e-3 < size < np.inf else 0
                        continue
                    accepted, afresh = size <= 1.0, no
                    room = factor = 0.85 * (size + 1e-12) ** (-1.0 / power)
                    if not accepted and young >= _YOUNG:
                        damped_until = steps + control.damped_steps
                    # At the edge of stability the error swings, and steps that follow it alone swing too. Gustafsson's
                    # PI control heeds its trend as well. Elsewhere it would only take shorter steps.
                    is_damped = accepted and steps < damped_until and max(room, last_room) < 2
                    if is_damped:
                        factor = room**0.3 * (room / last_room) ** 0.4
                    last_room = room if accepted else last_room
                    proposed = length * min(control.growth, max(0.1, factor))
                    # A step that stays the same lets a stepper keep its factors.
                    if not accepted or is_damped or proposed > 1.15 * dt or proposed < 0.9 * length:
                        dt = proposed
                    if accepted:
                        note(job.tape, u, step.t, length, cost)
                        done, age = span if count == 1 else done + length, age + length
                        while unrecorded < frame and job.times[unrecorded] <= begin + done:
                            interpolate(work, u, new, max(0.0, (job.times[unrecorded] - step.t) / length), error)
                            record(block, job, signals, error, unrecorded)
                            if steps >= kept + 8:
                                measure(block, error, no, yes)
                                kept = steps
                            unrecorded += 1
                        copy(new, u)
                        if young < _YOUNG or steps % 8 == 0 or length < 1e-6 * horizon:
                            close(block, u, begin + done)
                            measure(block, u, no, no)
                    if lane < 0:
                        done = span
                    elif dt < 1e-14 * age + 1e-60 * horizon:
                        is_stalled = control.may_stall and is_bounded(block, lane)
                        job.status[signals[lane]], dt = STEP_LIMIT if is_stalled else BLEW_UP, 1e-6 * horizon
                now = stop if done >= span else now
            if now < job.times[frame]:
                for signal in signals:
                    job.status[signal] = STEP_LIMIT if job.status[signal] == OK else job.status[signal]
                break
            while unrecorded <= frame:
                record(block, job, signals, u, unrecorded)
                unrecorded += 1
            if steps >= kept + 8:
                measure(block, u, frame == 0, yes)
                kept = steps
        leave(block, job, signals, u, max(steps, int(spent) // 4))


@entry_point
def evaluate_rates(
    block: Block,
    parameters: np.ndarray,
    frames: np.ndarray,
    times: np.ndarray,
    inner: np.ndarray,
    states: np.ndarray,
    rates: np.ndarray,
) -> None:
    """rates[signal, variant, frame] at frames[signal, frame], with the variants of its parameters in the lanes."""
    u, out, lanes = states[0], states[1], parameters.shape[1]
    for signal in range(len(frames)):
        for lane in range(lanes):
            copy(parameters[signal, lane], block.parameters[lane])
        prepare(block, 0.0)
        for frame in range(len(times)):
            values = frames[signal, frame]
            for node in range(len(inner)):
                target = u[inner[node] * lanes :]
                for lane in range(lanes):
                    target[lane] = values[node]
            advance(block, u, block.zeros, out, 1.0, times[frame])
            for lane in range(lanes):
                target, source = rates[signal, lane, frame], out[lane:]
                for node in range(len(inner)):
                    target[node] = source[np.uint64(inner[node] * lanes)]
