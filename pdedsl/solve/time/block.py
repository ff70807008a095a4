"""A block of signals as the steppers see it, and the operations that they are written in.

The steppers are compiled for a `Block`. They also run as plain Python, on an object that has a method for each
`operation` that is not made of others: that is how a GPU, or several threads, work on one large block.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from pdedsl.codegen.jit import HELPER_OPTIONS, entry_point, inlined, lean_entry_point
from pdedsl.codegen.kernels import Kernels

Arrays = tuple[np.ndarray, ...]


class Block(NamedTuple):
    """Work arrays of one thread. States are flat: (state, *padded grid, lane)."""

    kernels: Kernels
    grid: np.ndarray
    fixed: np.ndarray
    parameters: np.ndarray
    zeros: np.ndarray
    # (state, padded node): whether the node evolves, as ghosts and pinned nodes do not.
    live: np.ndarray
    # (state, lane): the size against which errors are measured, and (4, state, lane): the range that gives it,
    # and that of the states that were kept.
    scale: np.ndarray
    seen: np.ndarray
    # (4, lane)
    sums: np.ndarray
    # Raised when the caller has stopped waiting.
    abandoned: np.ndarray
    # Room for the states and, after them, the outputs. Empty if there are none.
    recorded: np.ndarray
    # Room for one state at one place on the first axis.
    row: np.ndarray


class Step(NamedTuple):
    t: float
    dt: float
    # Whether the state is the last attempt's result; and whether it has no past, at the start or after a jump.
    accepted: Any
    afresh: Any
    # Whether the step ends on a frame.
    is_recorded: bool


def compiled_as(loop: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """`plain`, for which compiled code runs `loop`."""
    overload(plain, jit_options=HELPER_OPTIONS, strict=False)(lambda *_: loop)
    return plain


_OPERATIONS: dict[str, entry_point] = {}


class CallableBlock:
    """A block with each operation's compiled loop as a method, for subclasses to replace some."""

    def __init__(self, block: Block) -> None:
        self.block, self.zeros, self.abandoned = block, block.zeros, block.abandoned

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_OPERATIONS[name], "", self.block)


def operation(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Its first argument is a block. From Python, the block's method of the same name runs, if it has one."""
    _OPERATIONS[loop.__name__] = lean_entry_point(loop)
    return compiled_as(loop, lambda block, *arguments: getattr(block, loop.__name__, partial(loop, block))(*arguments))


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is written in operations alone, and so runs both ways."""
    return compiled_as(function, function)


@inlined
def call(kernel: Any, block: Block, u: np.ndarray, base: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
    fixed, parameters, grid = block.fixed.ctypes.data, block.parameters.ctypes.data, block.grid.ctypes.data
    kernel(u.ctypes.data, base.ctypes.data, out.ctypes.data, dt, t, fixed, parameters, grid)


@operation
def prepare(block: Block, dt: float) -> None:
    """After the parameters have changed, or the step of FTCS, whose kernels fold it into their factors."""
    call(block.kernels.prepare, block, block.zeros, block.zeros, block.zeros, dt, 0.0)


@operation
def close(block: Block, u: np.ndarray, t: float) -> None:
    call(block.kernels.close, block, u, u, u, 0.0, t)


@operation
def advance(block: Block, u: np.ndarray, base: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
    """out = base + dt * rate(u, t). This sets the ghosts of u, and leaves those of out alone."""
    call(block.kernels.close, block, u, u, u, 0.0, t)
    call(block.kernels.advance, block, u, base, out, dt, t)


@operation
def combine(block: Block, target: np.ndarray, f: tuple[float, ...], x: Arrays) -> None:
    """target = the sum of four arrays times their factors."""
    for j in range(len(target)):
        target[j] = f[0] * x[0][j] + f[1] * x[1][j] + f[2] * x[2][j] + f[3] * x[3][j]


@operation
def stage(
    block: Block, f: tuple[float, ...], x: Arrays, spare: np.ndarray, out: np.ndarray, dt: float, t: float
) -> None:
    """out = the combination of x + dt * rate(x[0], t). As one operation, it can pass through memory once."""
    combine(block, spare, f, x)
    advance(block, x[0], spare, out, dt, t)


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(target)):
        target[j] = source[j]


def _add_scaled(factor: float, source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


def _add_scaled_arrays(factor: float, source: Any, target: Any) -> None:
    if isinstance(target, np.ndarray):
        target += factor * source
    else:
        target.add_(source, alpha=factor)


copy = compiled_as(_copy, lambda source, target: target.__setitem__(..., source))
add_scaled = compiled_as(_add_scaled, _add_scaled_arrays)

Register = Callable[[type], Callable[[Callable[..., Any]], Callable[..., Any]]]


def by_workspace(default: Callable[..., Any]) -> tuple[Callable[..., Any], Register]:
    """A function that runs the one for the kind of its first argument, and the decorator that registers those.

    So only the steppers in use get compiled.
    """
    known: dict[type, Callable[..., Any]] = {}

    def chosen(work: Any, *arguments: Any) -> Any:
        return known.get(type(work), default)(work, *arguments)

    overload(chosen, jit_options=HELPER_OPTIONS, strict=False)(lambda work, *_: known.get(work.instance_class, default))
    return chosen, lambda workspace: partial(known.setdefault, workspace)


def _attempt(work: Any, block: Block, u: np.ndarray, new: np.ndarray, error: np.ndarray, step: Step) -> Any:
    """Writes one step from u, with an estimate of its error.

    Gives its cost in ordinary steps, and the power of the step that the estimate follows.
    """


def _interpolate(work: Any, u: np.ndarray, new: np.ndarray, share: float, out: np.ndarray) -> None:
    """Writes the state at this share of the last step. Steppers that cannot must land on every frame."""


attempt, stepper = by_workspace(_attempt)
interpolate, interpolation = by_workspace(_interpolate)
