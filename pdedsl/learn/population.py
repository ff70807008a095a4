"""Learns how the coefficients vary from signal to signal, from the signals' own equations (empirical Bayes)."""

from __future__ import annotations

import numpy as np

from pdedsl.estimate.model.heads import Heads
from pdedsl.estimate.model.heads import roughness as heads_roughness
from pdedsl.estimate.normal import invert, times


def learn_population(
    heads: Heads, values: np.ndarray, matrix: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and a factor F of the covariance F F', from each signal's normal equations at its fitted `values`.

    A function varies independently in each mode of its roughness, so what all signals have in common is found
    with a variance near zero.
    """
    modes, roughness, size = np.eye(len(heads)), np.zeros(len(heads)), np.zeros(len(heads))
    functions = []
    for unknown in heads.unknowns:
        part = heads.layout.slices[unknown.name]
        size[part] = np.sqrt(np.median((values[:, part] ** 2).sum(axis=1))) + 1e-3 * heads.size[part]
        if unknown.arguments:
            costs, modes[part, part] = np.linalg.eigh(heads_roughness([k.count for k in heads.knots[unknown.name]]))
            roughness[part] = np.where(costs > 1e-9, costs, 0)
            functions.append(part)
    modes = modes * size
    signals, fitted = len(values), np.linalg.solve(modes, values.T).T
    matrix, gradient = modes.T @ matrix @ modes, gradient @ modes
    mean, variance = np.median(fitted, axis=0), fitted.var(axis=0) + 1e-3 / (1 + 100 * roughness)
    smoothness = np.ones(len(heads))
    for _ in range(80):
        covariance = invert(matrix + np.diag(1 / variance))
        gaps = times(covariance, gradient + times(matrix, fitted - mean))
        belief = smoothness * roughness + 1e-4
        mean_covariance = invert((covariance @ matrix).sum(axis=0) / variance[:, None] + np.diag(belief))
        step = mean_covariance @ (gaps.sum(axis=0) / variance - belief * mean)
        mean = mean + step
        gaps -= times(covariance @ matrix, step)
        informed = (1 - np.einsum("sii->si", covariance) / variance).sum(axis=0).clip(0)
        # The first term keeps a mode that no signal informs at the variance that it has.
        variance = ((1e-3 * variance + (gaps**2).sum(axis=0)) / (1e-3 + informed)).clip(1e-8, 1e4)
        for part in functions:
            determined = (roughness[part] > 0).sum() - (np.diag(mean_covariance) * smoothness * roughness)[part].sum()
            smoothness[part] = np.clip(max(determined, 1e-3) / ((roughness * mean**2)[part].sum() + 1e-300), 1e-3, 1e10)
    # Few signals understate the spread, and noisy ones can hide a constant's spread altogether.
    information = np.einsum("sii->si", covariance @ matrix) / variance
    hidden = np.sqrt(2 / ((information**2).sum(axis=0) + 2)) * ~heads.in_function
    variance = np.maximum(variance * (1 + 6 / signals) ** 2, variance + 2 * hidden)
    total = np.diag(variance) + (mean_covariance + mean_covariance.T) / 2
    return modes @ mean, modes @ np.linalg.cholesky(total)
