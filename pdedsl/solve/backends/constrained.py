"""Explicit steps beside steady equations, which are solved before each rate. In 2-D and 3-D a band is too wide."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from pdedsl.lowering.scheme import Scheme
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.time.block import Block, CallableBlock
from pdedsl.solve.time.job import Job

_MOST_ITERATIONS = 30

# From a residual (steady state, *grid) to the change that removes it.
Inverse = Callable[[np.ndarray], np.ndarray]


class ConstrainedBlock(CallableBlock):
    """The operations of `march_adaptive` with a Runge-Kutta stepper. Steady states have the rate 0, and every state
    that a rate is taken of, or that is recorded, has them solved first. `live` is (real state, *grid).
    """

    def __init__(self, block: Block, scheme: Scheme, grid: Grid, live: np.ndarray, tolerance: float) -> None:
        super().__init__(block)
        self.compiled, self.scheme, self.grid = CallableBlock(block), scheme, grid
        self.steady = [k for k, state in enumerate(scheme.system.states) if state.algebraic]
        self.floating = [scheme.system.states[k].name in scheme.system.floating for k in self.steady]
        self.lanes, self.is_live = block.scale.shape[1], live[self.steady]
        # Lanes differ by a millionth, and those differences must be accurate too.
        self.tolerance = max(tolerance * (1e-6 if self.lanes > 1 else 0.1), 1e-12)
        # Rows that carry their cell's volume keep diffusion symmetric.
        self.volumes = grid.volumes / grid.volumes.mean()
        for closure in (closure for closure in scheme.closures if not grid.axes[closure.axis].centred):
            np.moveaxis(self.volumes, closure.axis, 0)[-closure.side] /= 2
        self.rates, self.inverses = np.zeros_like(block.zeros), dict[int, Inverse]()
        self.last: np.ndarray | None = None

    def _inner(self, flat: np.ndarray) -> np.ndarray:
        """A view, as (lane, real state, *grid)."""
        padded = [count + 2 * ghosts for count, ghosts in zip(self.grid.counts, self.scheme.ghosts, strict=True)]
        inside = tuple(slice(ghosts, -ghosts) for ghosts in self.scheme.ghosts)
        return np.moveaxis(flat.reshape(-1, *padded, self.lanes)[:, *inside], -1, 0)

    def _residual(self, u: np.ndarray, t: float) -> np.ndarray:
        self.compiled.advance(u, self.zeros, self.rates, 1.0, t)
        return np.where(self.is_live, self._inner(self.rates)[:, self.steady] * self.volumes, 0)

    def enter(self, job: Job, signals: np.ndarray, u: np.ndarray) -> None:
        self.compiled.enter(job, signals, u)
        self.inverses, self.last = {}, None

    def record(self, job: Job, signals: np.ndarray, u: np.ndarray, frame: int) -> None:
        self._solve(u, job.times[frame])
        self.compiled.record(job, signals, u, frame)

    def advance(self, u: np.ndarray, base: np.ndarray, out: np.ndarray, dt: float, t: float) -> None:
        self._solve(u, t)
        self.rates.reshape(len(self.block.live), -1)[self.steady] = 0
        np.add(base, dt * self.rates, out=out)

    @np.errstate(all="ignore")
    def _solve(self, u: np.ndarray, t: float) -> None:
        """Newton's method, with a Jacobian that serves for as long as it converges fast. It leaves the rates at u."""
        inner, previous = self._inner(u), np.inf
        if self.last is not None:
            inner[:, self.steady] = self.last
        for _ in range(_MOST_ITERATIONS):
            residual = self._residual(u, t)
            if not np.isfinite(residual).all() or self.abandoned[0]:
                return
            for k in np.flatnonzero(self.floating):
                residual[:, k] -= self.volumes * residual[:, k].mean(
                    axis=tuple(range(1, residual.ndim - 1)), keepdims=True
                )
            self.inverses = self.inverses or self._linearised(u, t)
            change = np.array([self.inverses[lane](residual[lane]) for lane in range(self.lanes)])
            for k in np.flatnonzero(self.floating):
                change[:, k] -= (change[:, k] * self.volumes).mean(axis=tuple(range(1, change.ndim - 1)), keepdims=True)
            inner[:, self.steady] += change
            size = abs(change).max() / (
                np.ptp(inner[:, self.steady]) + 1e-6 * abs(inner[:, self.steady]).max() + 1e-300
            )
            if size <= self.tolerance or self.scheme.system.is_linearly_constrained:
                self.last = inner[:, self.steady]
                self._residual(u, t)
                return
            self.inverses, previous = self.inverses if size < 0.3 * previous else {}, size
        self.rates[:] = np.nan

    def _linearised(self, u: np.ndarray, t: float) -> dict[int, Inverse]:
        """By differences, of all the nodes at once that no equation reads two of."""
        inner, base, grid = self._inner(u), self._residual(u, t), self.grid
        depths = [
            max([2 * g + 1, *(2 * c.depth - 1 for c in self.scheme.closures if c.axis == k)])
            for k, g in enumerate(self.scheme.ghosts)
        ]
        # On a ring the pattern must close, so the stride divides the count.
        strides = [
            next(s for s in range(min(depth, n), n + 1) if not axis.periodic or n % s == 0)
            for axis, n, depth in zip(grid.axes, grid.counts, depths, strict=True)
        ]
        weights: dict[tuple[int, int, tuple[int, ...]], np.ndarray] = {}
        for (column, state), colour in itertools.product(enumerate(self.steady), np.ndindex(*strides)):
            nodes: Any = (
                slice(None),
                state,
                *(slice(first, None, s) for first, s in zip(colour, strides, strict=True)),
            )
            size = abs(inner[:, state]).max() or 1.0
            nudge, saved = size * (1.0 if self.scheme.system.is_linearly_constrained else 1e-7), inner[nodes].copy()
            inner[nodes] += nudge
            slopes = (base - self._residual(u, t)) / nudge
            inner[nodes] = saved
            for row, own in itertools.product(range(len(self.steady)), np.ndindex(*strides)):
                offset = tuple((c - o + s // 2) % s - s // 2 for c, o, s in zip(colour, own, strides, strict=True))
                rows = (slice(None), *(slice(first, None, s) for first, s in zip(own, strides, strict=True)))
                if (found := slopes[:, row][rows]).any():
                    weights.setdefault((row, column, offset), np.zeros(base[:, row].shape))[rows] = found
        return {
            lane: self._inverse({key: w[lane : lane + 1] for key, w in weights.items()}) for lane in range(self.lanes)
        }

    def _inverse(self, weights: dict[tuple[int, int, tuple[int, ...]], np.ndarray]) -> Inverse:
        from pdedsl.solve.steady.inverses import inverse_of
        from pdedsl.solve.steady.stencil import Stencil

        centre, shape = (0,) * len(self.grid.axes), (1, len(self.steady), *self.grid.counts)
        diagonals = [
            weights.setdefault((k, k, centre), np.zeros((1, *self.grid.counts))) for k in range(len(self.steady))
        ]
        signs = np.array([-1.0 if diagonal.sum() < 0 else 1.0 for diagonal in diagonals])
        weights = {key: signs[key[0]] * weight for key, weight in weights.items()}
        for k, is_floating in enumerate(self.floating):
            # The slightly heavier diagonal picks one of the solutions that differ by a constant.
            weights[k, k, centre] = np.where(self.is_live[k], weights[k, k, centre] * (1 + 1e-13 * is_floating), 1)
        inverse = inverse_of(Stencil(weights, shape), self.grid, self.tolerance)
        return lambda residual: inverse(residual * signs.reshape(-1, *[1] * len(centre)))
