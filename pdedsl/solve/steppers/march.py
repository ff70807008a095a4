"""Carries blocks of signals from frame to frame and records them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import entry_point
from pdedsl.solve.steppers.block import Block, advance, attempt, call, close, copy, operation, prepare
from pdedsl.solve.steppers.errors import measure, worst
from pdedsl.solve.steppers.job import BLEW_UP, OK, STEP_LIMIT, Job, enter, leave, record


class Control(NamedTuple):
    tolerance: float
    # The local error goes as this power of the step.
    power: float
    longest: float
    most_steps: int
    has_constraints: bool
    # Where lanes are small changes of the first one, the errors of their differences count this many times.
    magnify: float


@entry_point
def march_euler(block: Block, job: Job, blocks: np.ndarray, longest: float, states: np.ndarray) -> None:
    """FTCS: forward Euler steps of at most `longest`, shortened to land on each frame."""
    for number in range(len(blocks)):
        signals, steps, dt = blocks[number], np.int64(0), 0.0
        enter(block, job, signals, states[0])
        record(block, job, signals, states[0], np.int64(0))
        for frame in range(1, len(job.times)):
            begin, span = job.times[frame - 1], job.times[frame] - job.times[frame - 1]
            count = max(1, math.ceil(span / longest * (1 - 1e-6)))
            if abs(span / count - dt) > 1e-12 * dt:
                dt = span / count
                prepare(block, dt)
            euler(block, job, states, steps, begin, dt, count)
            steps += count
            record(block, job, signals, states[steps % 2], frame)
            if job.abandoned[0]:
                return
        leave(block, job, signals, states[steps % 2], steps)


@operation
def euler(block: Block, job: Job, states: np.ndarray, steps: int, begin: float, dt: float, count: int) -> None:
    """`count` steps after the first `steps`, from one of the two states to the other and back."""
    for k in range(count):
        u = states[(steps + k) % 2]
        call(block.kernels.close, block, u, u, u, 0.0, begin + k * dt)
        call(block.kernels.advance, block, u, u, states[(steps + k + 1) % 2], dt, begin + k * dt)
        if job.abandoned[0]:
            return


@entry_point
def march_adaptive(
    block: Block,
    job: Job,
    blocks: np.ndarray,
    control: Control,
    work: Any,
    states: np.ndarray,
) -> None:
    """Steps chosen to meet the tolerance. The lanes of a block share them, so differences between lanes are smooth."""
    u, new, error = states[0], states[1], states[2]
    horizon = job.times[-1] - job.times[0]
    for signals in blocks:
        enter(block, job, signals, u)
        prepare(block, 0.0)
        close(block, u, job.times[0])
        measure(block, u, np.bool_(True))
        for _ in range(4 * control.has_constraints):
            # A step that takes no time solves the steady equations and leaves the rest.
            attempt(work, block, u, new, error, job.times[0], 1e-14 * (horizon if horizon else 1.0), np.bool_(False))
            copy(new, u)
            close(block, u, job.times[0])
            measure(block, u, np.bool_(False))
        record(block, job, signals, u, np.int64(0))
        dt, steps, spent, accepted = 1e-4 * horizon, np.int64(0), 0.0, np.bool_(False)
        for frame in range(1, len(job.times)):
            begin, span, done = job.times[frame - 1], job.times[frame] - job.times[frame - 1], 0.0
            while done < span and spent < control.most_steps and not job.abandoned[0]:
                count = math.ceil((span - done) / min(dt, control.longest) * (1 - 1e-6))
                step = (span - done) / count
                spent += attempt(work, block, u, new, error, begin + done, step, accepted)
                steps += 1
                size, lane = worst(block, job, signals, new, error, control.magnify, step < 1e-8 * horizon)
                size /= control.tolerance
                accepted = size <= 1.0
                proposed = step * min(5.0, max(0.1, 0.85 * (size + 1e-12) ** (-1.0 / control.power)))
                # A step that stays the same lets a stepper keep its factors.
                if not accepted or proposed > 1.15 * dt or proposed < 0.9 * step:
                    dt = proposed
                if accepted:
                    done = span if count == 1 else done + step
                    copy(new, u)
                    if steps < 20 or steps % 8 == 0 or step < 1e-6 * horizon:
                        close(block, u, begin + done)
                        measure(block, u, np.bool_(False))
                if lane < 0:
                    done = span
                elif dt < 1e-14 * horizon:
                    job.status[signals[lane]], dt = BLEW_UP, 1e-6 * horizon
            if done < span:
                for signal in signals:
                    job.status[signal] = STEP_LIMIT if job.status[signal] == OK else job.status[signal]
                break
            record(block, job, signals, u, frame)
        leave(block, job, signals, u, steps)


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
