"""Chebyshev stages for one signal on a large grid: each thread takes a strip of rows, a few rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from pdedsl.codegen.jit import entry_point
from pdedsl.solve.time.block import Arrays, Block, CallableBlock, call, combine

# A band of this many numbers is still in a core's own cache when its rates are added.
_BAND = 8192
_COMBINE, _ADVANCE = 1, 2


@entry_point
def _sweep(
    block: Block,
    rows: np.ndarray,
    what: int,
    f: tuple[float, ...],
    x: Arrays,
    base: np.ndarray,
    out: np.ndarray,
    dt: float,
    t: float,
) -> None:
    """`rows` holds the first and the stop, counted with the ghost rows, then how many rows and ghosts there are."""
    first, stop, count, ghosts = rows
    volume = block.live.shape[1]
    stride = volume // (count + 2 * ghosts)
    height = max(1, _BAND // stride)
    for low in range(first, stop, height):
        high = min(stop, low + height)
        # A stage puts every band's combination in the same rows, which so stay in the cache.
        sums = base[(stop - high) * stride * (what == _COMBINE | _ADVANCE) :]
        for origin in range(0, len(out) if what & _COMBINE else 0, volume):
            band = slice(origin + low * stride, origin + high * stride)
            combine(block, sums[band], f, (x[0][band], x[1][band], x[2][band], x[3][band]))
        if what & _ADVANCE:
            block.grid[2], block.grid[3] = max(0, low - ghosts), min(count, high - ghosts)
            call(block.kernels.advance, block, x[0], sums, out, dt, t)


class StripBlock(CallableBlock):
    """The operations of `march_adaptive` with the Chebyshev stepper. `side_by_side` runs one task for each thread."""

    def __init__(
        self, block: Block, rows: int, ghosts: int, threads: int, side_by_side: Callable[[Callable, Sequence], None]
    ) -> None:
        super().__init__(block)
        edges = np.linspace(0, rows + 2 * ghosts, threads + 1).astype(np.int64)
        self.strips = [
            (block._replace(grid=block.grid.copy()), np.array([first, stop, rows, ghosts]))
            for first, stop in itertools.pairwise(edges)
        ]
        self.side_by_side = side_by_side

    def combine(self, target: np.ndarray, f: tuple[float, ...], x: Arrays) -> None:
        self._each(_COMBINE, f, x, target, target, 0.0, 0.0)

    def advance(self, u: np.ndarray, base: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
        self.close(u, t)
        self._each(_ADVANCE, (0.0,) * 4, (u,) * 4, base, out, dt, t)

    def stage(self, f: tuple[float, ...], x: Arrays, spare: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
        self.close(x[0], t)
        self._each(_COMBINE | _ADVANCE, f, x, spare, out, dt, t)

    def _each(self, *arguments: object) -> None:
        self.side_by_side(lambda strip: _sweep("", *strip, *arguments), self.strips)
