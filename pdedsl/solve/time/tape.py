"""The steps that one block took, with checkpoints from which its derivatives can go over them again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.solve.time.block import copy, shared


class Tape(NamedTuple):
    # (step, 3): each one's time, length and cost.
    steps: np.ndarray
    # (checkpoint, flat state), before every so many steps. They are even in number, or none if nothing is noted.
    states: np.ndarray
    # The steps so far, and those between two checkpoints.
    counts: np.ndarray


def blank_tape(steps: int = 0, checkpoints: int = 0, size: int = 0) -> Tape:
    return Tape(np.empty((steps, 3)), np.empty((checkpoints, size)), np.array([0, 1]))


@shared
def note(tape: Tape, u: np.ndarray, t: float, dt: float, cost: float) -> None:
    """One step from u. When the checkpoints run out, every other one goes."""
    number, room = tape.counts[0], len(tape.states)
    if not room or number == len(tape.steps):
        return
    if number == room * tape.counts[1]:
        for k in range(1, room // 2):
            copy(tape.states[2 * k], tape.states[k])
        tape.counts[1] *= 2
    if number % tape.counts[1] == 0:
        copy(u, tape.states[number // tape.counts[1]])
    tape.steps[number, 0], tape.steps[number, 1], tape.steps[number, 2] = t, dt, cost
    tape.counts[0] += 1
