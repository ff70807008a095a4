"""What the default network reads of a patch: its projections and its equations in weak form."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pdedsl.estimate.guess.weak import TimeTests, WeakForm
from pdedsl.estimate.normal import Normal, invert, times
from pdedsl.solve.space.splines import apply_along

# By number of axes.
_SPACE_MODES = {1: 6, 2: 3, 3: 2}
_TIME_MODES = 3


class Patches(NamedTuple):
    """The equations are matrix @ z = target in least squares, where the heads are mean + factor @ z."""

    features: np.ndarray
    matrix: np.ndarray
    target: np.ndarray


def projections(form: WeakForm, projected: np.ndarray) -> np.ndarray:
    """(signal, feature): a patch's lowest modes in space and time, which do not depend on its grid."""
    count, frames = _SPACE_MODES[len(form.modes)], projected.shape[2]
    shaped = projected.reshape(*projected.shape[:3], *map(len, form.modes))
    shaped = apply_along([np.eye(count, len(modes)) for modes in form.modes], shaped).reshape(*projected.shape[:3], -1)
    cosines = np.cos(np.pi * np.outer(np.arange(_TIME_MODES), np.arange(frames) + 0.5) / frames) / frames
    return (cosines @ shaped).reshape(len(projected), -1) / np.sqrt(form.solver.grid.size)


def read_patches(
    form: WeakForm,
    projected: np.ndarray,
    normal: Normal,
    tests: TimeTests,
    origin: np.ndarray,
    mean: np.ndarray,
    factor: np.ndarray,
) -> Patches:
    """From equations that were linearised at the heads `origin`. Each is weighted by its own residual."""
    matrix, gradient = factor.T @ normal.matrix @ factor, normal.gradient @ factor
    at = np.linalg.solve(factor, (origin - mean).T).T
    explained = np.einsum("ski,ski->sk", gradient, times(invert(matrix), gradient))
    freedom = max(1, len(tests.of_values) * projected.shape[3] - len(mean))
    variance = np.maximum(normal.squares - explained, 1e-11 * normal.squares + 1e-200) / freedom
    variance = np.maximum(variance, form.least_variance.min())
    matrix, gradient = np.einsum("skij,sk->sij", matrix, 1 / variance), np.einsum("ski,sk->si", gradient, 1 / variance)
    target = gradient + times(matrix, at)
    plain = np.linalg.solve(np.nan_to_num(matrix) + np.eye(len(mean)), target[..., None])[..., 0]
    certainty = np.log1p(np.einsum("sii->si", matrix).clip(0))
    return Patches(
        np.concatenate([projections(form, projected), np.tanh(plain / 3), certainty], axis=1), matrix, target
    )
