"""Newton's method, with multigrid or a sparse factorisation for each step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.backends.threads import for_each
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs, select
from pdedsl.solve.steady.lift import lift
from pdedsl.solve.steady.stencil import Stencil

TOLERANCE = 1e-8
# Rounding allows no less.
TIGHTEST = 1e-13
_MOST_STEPS = 200
# Below this many nodes a factorisation is as fast, and needs no compiling.
_FEWEST_FOR_MULTIGRID = 1200


@dataclass(frozen=True)
class SteadySolution:
    """`u` is (signal, state, *grid). `error` estimates its distance from the exact solution on this grid."""

    u: np.ndarray
    error: np.ndarray


def norm(u: np.ndarray) -> np.ndarray:
    flat = u.reshape(len(u), -1)
    return np.sqrt(np.einsum("ij,ij->i", flat, flat))


def relative_size(change: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Relative L2, for the worst state. A state that stays clear of zero, as 300 K to 301 K, loses its offset."""
    flat = u.reshape(u.shape[0] * u.shape[1], -1)
    offset = np.clip(0, flat.min(axis=1), flat.max(axis=1))[:, None]
    size = np.maximum(norm(flat - offset), 1e-4 * norm(flat)).reshape(u.shape[:2])
    size = np.maximum(size, 1e-6 * size.max(axis=1, keepdims=True))
    return (norm(change.reshape(flat.shape)).reshape(size.shape) / (size + 1e-300)).max(axis=1)


def chunks(equations: Equations, signals: int) -> list[slice]:
    """Runs of signals whose arrays stay in cache."""
    size = max(1, 40_000 // equations.grid.size)
    return [slice(first, min(first + size, signals)) for first in range(0, signals, size)]


def solve_steady(
    equations: Equations, inputs: Inputs, signals: int, tolerance: float = TOLERANCE, start: np.ndarray | None = None
) -> SteadySolution:
    """A signal that did not converge has an error above the tolerance, or NaN."""
    require_memory(2 * signals * equations.live.size, f"{signals:,} solutions of {equations.grid.size:,} nodes")
    u, error = np.empty((signals, *equations.shape)), np.full(signals, np.inf)
    tolerance = max(tolerance, TIGHTEST)

    def work(chunk: slice) -> None:
        pending = np.arange(chunk.start, chunk.stop)
        bumps: list[float | None] = [0.0] if start is None else [None, 0.0]
        if not equations.is_linear:
            # A degenerate equation, such as (u*u_x)_x = -1, has a singular Jacobian where u is 0.
            bumps += [1.0, 1e3]
        for bump in bumps:
            own = select(inputs, pending)
            if start is not None and bump is None:
                first = start[pending]
            else:
                base, envelope = lift(equations, own, len(pending))
                first = base + bump * envelope if bump else base
            with np.errstate(all="ignore"):
                u[pending], error[pending] = _newton(equations, own, first, tolerance)
            if not len(pending := pending[~(error[pending] <= tolerance)]):
                break

    for_each(work, chunks(equations, signals))
    return SteadySolution(u, error)


def estimate_error(equations: Equations, inputs: Inputs, u: np.ndarray) -> np.ndarray:
    """The relative size of a rough Newton step from `u`."""
    error = np.empty(len(u))

    def work(chunk: slice) -> None:
        with np.errstate(all="ignore"):
            step, _ = _steps(equations, *equations.linearise(u[chunk], select(inputs, chunk)), tolerance=0.3)
            error[chunk] = relative_size(step, u[chunk] + step)

    for_each(work, chunks(equations, len(u)))
    return error


def relative_residual(equations: Equations, inputs: Inputs, u: np.ndarray) -> np.ndarray:
    """The norm of the residual, over that of a state that meets the boundary conditions and nothing else."""
    result = np.empty(len(u))
    for chunk in chunks(equations, len(u)):
        own = select(inputs, chunk)
        reference = norm(equations.residual(lift(equations, own, len(u[chunk]))[0], own))
        result[chunk] = norm(equations.residual(u[chunk], own)) / np.where(reference > 0, reference, 1)
    return result


def _newton(equations: Equations, inputs: Inputs, u: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    u, error, pending = u.astype(float), np.full(len(u), np.inf), np.arange(len(u))
    first_size = norm(u)
    for _ in range(3 if equations.is_linear else _MOST_STEPS):
        own = select(inputs, pending)
        stencil, residual = equations.linearise(u[pending], own)
        step, left = _steps(equations, stencil, residual, min(tolerance, 0.1) if equations.is_linear else 1e-3)
        before = error[pending]
        error[pending] = relative_size(step, u[pending] + step) * (left if equations.is_linear else 1)
        # Rounding in a large offset, as in a hot wall that is all but uniform, allows no less.
        is_noise = (error[pending] > before / 2) & (norm(step) <= tolerance * norm(u[pending]))
        is_noise |= norm(u[pending] + step) + norm(step) < TIGHTEST * first_size[pending]
        error[pending[is_noise]] = np.minimum(error[pending[is_noise]], tolerance)
        going = np.isfinite(error[pending]) & (error[pending] > tolerance)
        if not equations.is_linear:
            # A step that was bent need not lower the residual at any length.
            is_straight = ~_stay_clear_of_poles(equations, u[pending], step, own)
            limit = np.where(going & is_straight, norm(residual), np.inf)
            going &= _shorten(equations, stencil, own, u[pending], step, limit)
        u[pending] += step
        if not len(pending := pending[going]):
            break
    return equations.on_nodes(u, inputs), error


def _stay_clear_of_poles(equations: Equations, u: np.ndarray, step: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Halves the step, in place, at each node where it would take a divisor to zero, as Km + c is in c/(Km + c).

    The equation has other roots beyond a pole, and no state that evolves gets there. Says for which signals it did.
    """
    before, is_bent = equations.divisors(u, inputs), np.zeros(len(u), bool)
    for _ in range(60 * bool(before)):
        after = equations.divisors(u + step, inputs)
        crosses = np.any([new * old < 0.1 * old**2 for new, old in zip(after, before, strict=True)], axis=0)
        if not crosses.any():
            break
        step *= np.where(crosses[:, None], 0.5, 1)
        is_bent |= crosses.reshape(len(u), -1).any(axis=1)
    return is_bent


def _shorten(
    equations: Equations, stencil: Stencil, inputs: Inputs, u: np.ndarray, step: np.ndarray, limit: np.ndarray
) -> np.ndarray:
    """Halves each step, in place, until the residual falls below `limit`. Says for which signals it did."""
    for halvings in range(40):
        residual = equations.residual(u + step, inputs)
        better = np.isinf(limit) | (norm(residual) < limit)
        if not halvings and not better.all():
            # One row of large units, as at a radiating wall, can hide progress that the next step would show.
            following, _ = _steps(equations, stencil, np.nan_to_num(residual, posinf=0, neginf=0), 0.1)
            better |= np.isfinite(norm(residual)) & (norm(following) < norm(step) / 2)
            limit = np.where(better, np.inf, limit)
        if better.all():
            break
        step[~better] /= 2
    return better


def suits_multigrid(grid: Grid, stencil: Stencil) -> bool:
    is_plane = stencil.shape[1] == 1 and len(grid.axes) == 2 and not any(axis.periodic for axis in grid.axes)
    is_compact = all(abs(k) <= 1 for _, _, offset in stencil.weights for k in offset)
    return is_plane and is_compact and grid.size >= _FEWEST_FOR_MULTIGRID and stencil.is_symmetric()


def factorise(stencil: Stencil, signal: int) -> Any:
    """SuperLU's factors, or None for a singular matrix."""
    matrix = stencil.matrix(signal)
    if not np.isfinite(matrix.data).all():
        return None
    try:
        # The pattern is symmetric, and this ordering halves the fill as long as pivots stay on the diagonal.
        return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
    except RuntimeError:
        return None


def _steps(equations: Equations, stencil: Stencil, rhs: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The solutions, NaN for a singular system, and the relative error of each."""
    step, error = np.full(rhs.shape, np.nan), np.full(len(rhs), np.inf)
    iterate = suits_multigrid(equations.grid, stencil)
    for k, right in enumerate(rhs):
        if not right.any():
            step[k], error[k] = 0, 0
        elif iterate:
            from pdedsl.solve.steady.multigrid import multigrid  # Loading numba takes longer than a small solve.

            step[k], error[k] = multigrid(stencil, k, right, tolerance)
        if not error[k] <= tolerance and (factors := factorise(stencil, k)):
            first = factors.solve(right.ravel())
            step[k] = first.reshape(right.shape)
            own = Stencil({key: weight[k : k + 1] for key, weight in stencil.weights.items()}, (1, *right.shape))
            refinement = factors.solve((right - own.apply(step[k : k + 1])).ravel())
            error[k] = np.linalg.norm(refinement) / np.linalg.norm(first)
    return step, error
