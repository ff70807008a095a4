"""Score tests of white noise, for many signals at once. Only what fails one is worth a closer look."""

from __future__ import annotations

import numpy as np
from scipy import special

from pdedsl.estimate.model.arrangement import Arrangement
from pdedsl.solve.space.splines import apply_along

# Cosines along each axis that a smooth error is looked for in.
_SLOW = 6


def neighbour_correlation(placed: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For (signal, ...): the correlation between neighbours along these axes, and its standard error under none."""
    total, squares, pairs = np.zeros(len(placed)), np.zeros(len(placed)), 0.0
    for axis in axes:
        along = np.moveaxis(placed, axis, 1)
        products = (along[:, 1:] * along[:, :-1]).reshape(len(placed), -1)
        total, squares = total + products.sum(axis=1), squares + np.einsum("sm,sm->s", products, products)
        pairs += 1 - 1 / along.shape[1]
    flat = placed.reshape(len(placed), -1)
    scale = np.einsum("sm,sm->s", flat, flat) * pairs + 1e-300
    return total / scale, np.sqrt(squares) / scale + 1e-150


@np.errstate(over="ignore")
def chances(
    arrangement: Arrangement, residuals: np.ndarray, signal: np.ndarray, counts: np.ndarray, fitted: np.ndarray
) -> dict[str, np.ndarray]:
    """For each way to depart from white noise, the chance of so large a departure, as (signal,).

    `residuals` and the fitted `signal` are (signal, sample), weighted, and 0 in the gaps. `fitted` counts the unknowns
    that the `counts` samples determine.
    """
    freedom, count = (counts - fitted).clip(1), len(residuals)
    squares = residuals**2
    variance = squares.sum(axis=1) / freedom + 1e-300
    placed, found = arrangement.place(residuals), {}
    for name, axes in (("time", arrangement.axes[:1]), ("space", arrangement.axes[1:])):
        correlation, error = neighbour_correlation(placed, axes)
        # A fit takes smooth parts away, and so leaves white noise a little anticorrelated.
        is_tested = max(placed.shape[axis] for axis in axes) > 1
        found[name] = special.ndtr(-(correlation + fitted / counts.clip(1)) / error) if is_tested else np.ones(count)

    def of_sums(sums: np.ndarray, norms: np.ndarray | float) -> np.ndarray:
        standard = (sums**2 / (norms + 1e-300)).reshape(count, -1)
        return special.chdtrc(standard.shape[1], standard.sum(axis=1) / variance)

    filled = counts / (arrangement.frames * arrangement.sensors)
    slow = apply_along([_cosines(length) for length in arrangement.shape], placed)
    found["slow"] = of_sums(slow.reshape(count, -1), filled[:, None])
    series, levels = (array.reshape(count, arrangement.frames, -1) for array in (placed, arrangement.place(signal)))
    found["offsets"] = of_sums(series.sum(axis=1), filled[:, None] * arrangement.frames)
    found["gains"] = of_sums(np.einsum("sfp,sfp->sf", series, levels), np.einsum("sfp,sfp->sf", levels, levels))

    size, level = abs(residuals), abs(signal)
    typical = size.sum(axis=1) / np.sqrt(counts * freedom).clip(1) / 0.798 + 1e-300
    found["spikes"] = 2 * counts * special.ndtr(-size.max(axis=1) / typical)
    mean = level.sum(axis=1) / counts.clip(1)
    trend = np.einsum("sm,sm->s", size, level) - mean * size.sum(axis=1)
    scatter = (np.einsum("sm,sm->s", level, level) - counts * mean**2).clip(1e-300)
    found["level"] = special.ndtr(-trend / (0.603 * typical * np.sqrt(scatter) + 1e-300))
    return found


def _cosines(length: int) -> np.ndarray:
    """(mode, place), orthonormal."""
    modes = np.cos(np.pi * np.outer(np.arange(min(_SLOW, (length + 1) // 2)), np.arange(length) + 0.5) / length)
    return modes / np.linalg.norm(modes, axis=1, keepdims=True)
