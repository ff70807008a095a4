"""What a stepper must offer for derivatives to pass through it.

Each step has a stretch of memory that begins with its first state. `replay` keeps there what the others need. A
workspace says how much `memory` steps of given costs take, and can `forget` what it holds of other parameters.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.jit import inlined
from pdedsl.solve.time.block import Block, by_workspace, call


class Taken(NamedTuple):
    """A step of the solve."""

    t: float
    dt: float
    cost: float


def _replay(work: Any, block: Block, kept: np.ndarray, step: Taken, out: np.ndarray, wants_end: bool) -> None:
    """Takes the step again. It must write its end to `out` only if that is wanted."""


def _push(work: Any, block: Block, tangent: Block, kept: np.ndarray, step: Taken, change: np.ndarray) -> None:
    """Carries a change of the state from the step's start to its end, in place."""


def _pull(work: Any, block: Block, adjoint: Block, kept: np.ndarray, step: Taken, weights: np.ndarray) -> None:
    """Carries the state's weights from the step's end to its start, and adds to those of the parameters."""


replay, replays = by_workspace(_replay)
push, pushes = by_workspace(_push)
pull, pulls = by_workspace(_pull)


@inlined
def rate_change(tangent: Block, change: np.ndarray, state: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
    """out = dt * the change of the rate at a state whose ghosts are set."""
    call(tangent.kernels.close, tangent, change, state, change, 0.0, t)
    call(tangent.kernels.advance, tangent, change, state, out, dt, t)


@inlined
def weigh_rate(adjoint: Block, weights: np.ndarray, state: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
    """Adds to `out` the derivative of dt * the weighted rate."""
    call(adjoint.kernels.advance, adjoint, weights, state, out, dt, t)
    call(adjoint.kernels.close, adjoint, out, state, out, 0.0, t)
