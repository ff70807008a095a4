"""FTCS for one signal on a large grid: rows are split among threads, and blocked in time to stay in the cache.

Each thread first takes its strip of rows through several steps, giving up a stencil's reach at both edges with each.
The wedges that this leaves between the strips, and at the two ends, come second. No row is computed twice.
"""

from __future__ import annotations

import itertools
from functools import lru_cache, partial

import numpy as np

from pdedsl.codegen.jit import entry_point
from pdedsl.lowering.scheme import Scheme
from pdedsl.solve.backends.threads import for_each, thread_count
from pdedsl.solve.time.block import Block, CallableBlock, call
from pdedsl.solve.time.job import Job

# The rows that a thread keeps in cache. Much thinner bands defeat some processors' prefetching.
_CACHE_BYTES = 2_000_000
_MOST_STEPS = 128
# Fewer node updates than this do not repay a thread.
_WORK_FOR_A_THREAD = 2e6
_ADVANCE, _CLOSE = 1, 2

Orders = list[tuple[int, int, int, int]]


@entry_point
def _obey(block: Block, orders: np.ndarray, states: np.ndarray, steps: int, begin: float, dt: float) -> None:
    """Each order is (what to do, step, first row, stop)."""
    for what, step, first, stop in orders:
        u, out = states[(steps + step) % 2], states[(steps + step + 1) % 2]
        block.grid[2], block.grid[3] = first, stop
        if what & _ADVANCE:
            call(block.kernels.advance, block, u, u, out, dt, begin + step * dt)
        if what & _CLOSE:
            call(block.kernels.close, block, out, out, out, 0.0, begin + (step + 1) * dt)


class WideBlock(CallableBlock):
    """The operations of `march_euler`. A state's ghosts are set whenever one of them returns."""

    def __init__(self, block: Block, scheme: Scheme, rows: int) -> None:
        super().__init__(block)
        self.rows, self.reach = rows, scheme.ghosts[0]
        # The rows that the conditions at an end read must wait for that end.
        self.margin = scheme.fewest_nodes(0)
        self.rows_in_cache = _CACHE_BYTES * rows // (2 * block.zeros.nbytes + block.fixed.nbytes)

    def euler(self, job: Job, states: np.ndarray, steps: int, begin: float, dt: float, count: int) -> None:
        room = self.rows - 2 * self.margin
        strips = max(
            1, min(thread_count(), room // (8 * self.reach), int(count * states.shape[1] / _WORK_FOR_A_THREAD))
        )
        height = max(1, min(_MOST_STEPS, room // (4 * strips * self.reach)))
        for done in range(0, count, height):
            shape = (self.rows, self.reach, self.margin, strips, min(height, count - done), self.rows_in_cache)
            for tasks in _schedule(*shape) if not job.abandoned[0] else ():
                for_each(partial(self._run, states, steps + done, begin + done * dt, dt), tasks)

    def _run(self, states: np.ndarray, steps: int, begin: float, dt: float, orders: np.ndarray) -> None:
        _obey("", self.block._replace(grid=self.block.grid.copy()), orders, states, steps, begin, dt)


@lru_cache(maxsize=16)
def _schedule(rows: int, reach: int, margin: int, strips: int, height: int, cached: int) -> list[list[np.ndarray]]:
    """The strips, and then the wedges. The tasks of either list can run side by side."""
    edges, given_up = np.linspace(margin, rows - margin, strips + 1).astype(int), reach * np.arange(1, height + 1)
    inner = [_skewed(low + given_up, high - given_up, reach, cached) for low, high in itertools.pairwise(edges)]
    wedges = [_skewed(edge - given_up, edge + given_up, reach, cached) for edge in edges[1:-1]]
    # On a periodic axis each end's ghosts come from the other, so both advance before either closes.
    ends = [
        (what, step, first, stop)
        for step, depth in enumerate(margin + given_up)
        for what in (_ADVANCE, _CLOSE)
        for first, stop in ((0, depth), (rows - depth, rows))
    ]
    return [[np.array(orders, np.int64).reshape(-1, 4) for orders in tasks] for tasks in (inner, [ends, *wedges])]


def _skewed(firsts: np.ndarray, stops: np.ndarray, reach: int, cached: int) -> Orders:
    """Covers rows firsts[k] to stops[k] at each step k, in bands that lean back so that each row is ready in time."""
    band = max(8, cached // 3)
    depth = max(8, (cached - band) // reach)
    orders = []
    for base in range(0, len(firsts), depth):
        steps = range(base, min(base + depth, len(firsts)))
        for front in range(firsts[steps].min(), stops[steps].max() + depth * reach, band):
            for step in steps:
                lag = (step - base) * reach
                first, stop = max(firsts[step], front - lag), min(stops[step], front + band - lag)
                orders += [(_ADVANCE | _CLOSE, step, first, stop)] * int(first < stop)
    return orders
