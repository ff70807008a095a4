"""The marginal likelihood of a prior on some amplitudes, in the model linearised at their current values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdedsl.estimate.normal import diagonal, invert, outer, times

# How fast a spectrum's variance may fall with the wavenumber: from a random walk to a sharp cut-off.
_POWERS = np.array([2.0, 4.0, 8.0, 16.0])
_COARSE, _FINE = 10, 8
# A variance this far below what the data could see of its mode is as good as none.
_UNSEEN = 1e-6
# Candidates whose deviance is this far above the least have no say.
_RULED_OUT = 10.0
_NUMBERS = 4_000_000


@dataclass(frozen=True)
class Choice:
    """For each row. Deviances are minus twice the logarithm of the evidence, and can be compared between priors."""

    deviance: np.ndarray
    # (row, mode): the geometric and the arithmetic mean over the plausible priors.
    variance: np.ndarray
    cautious: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """The normal equations (row, ...) of all that bears on the amplitudes but their own prior."""

    matrix: np.ndarray
    gradient: np.ndarray
    amplitudes: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, gradient: np.ndarray, amplitudes: np.ndarray) -> Evidence:
        """Rounding may have left the matrix slightly indefinite."""
        scale = np.sqrt(diagonal(matrix).clip(1e-200))
        strengths, axes = np.linalg.eigh(np.nan_to_num(matrix / outer(scale)).clip(-1, 1))
        matrix = (axes * strengths.clip(1e-12 * matrix.shape[1])[:, None]) @ axes.swapaxes(1, 2) * outer(scale)
        return cls(matrix, gradient, amplitudes)

    def __getitem__(self, rows: slice | np.ndarray) -> Evidence:
        return Evidence(self.matrix[rows], self.gradient[rows], self.amplitudes[rows])

    def deviances(self, variances: np.ndarray) -> np.ndarray:
        """(row, candidate), from (row, candidate, mode)."""
        rows, candidates, count = variances.shape
        if rows > 1 and variances.size * count > _NUMBERS:
            halves = (slice(rows // 2), slice(rows // 2, None))
            return np.concatenate([self[half].deviances(variances[half]) for half in halves])
        deviation = np.sqrt(variances)
        standard = self.amplitudes[:, None] / deviation
        pull = deviation * self.gradient[:, None] - standard
        # The last row of the factor of a bordered matrix is the solve that the deviance needs.
        bordered = np.zeros((rows, candidates, count + 1, count + 1))
        np.einsum("sij,sci,scj->scij", self.matrix, deviation, deviation, out=bordered[..., :-1, :-1])
        bordered[..., -1, :-1], bordered[..., -1, -1] = pull, 2 * (pull**2).sum(axis=2)
        diagonal(bordered)[...] += 1
        factor = np.linalg.cholesky(bordered)
        volume = 2 * np.log(diagonal(factor)[..., :-1]).sum(axis=2)
        return (standard**2 - factor[..., -1, :-1] ** 2).sum(axis=2) + volume

    def visible(self, variances: np.ndarray) -> np.ndarray:
        """With a floor that changes nothing, and keeps the sums free of cancellation."""
        floor = _UNSEEN / diagonal(self.matrix)[:, None]
        return np.maximum(variances, np.minimum(floor, variances.max(axis=1, keepdims=True)))

    def among(self, variances: np.ndarray, weights: np.ndarray | float = 1.0) -> Choice:
        """Averages over candidates (row, candidate, mode) with these prior weights."""
        variances = self.visible(variances)
        deviances = self.deviances(variances)
        least = deviances.min(axis=1, keepdims=True)
        odds = weights * np.exp((least - deviances) / 2)
        shares = (odds / odds.sum(axis=1, keepdims=True))[:, None]
        deviance = least[:, 0] - 2 * np.log(odds.mean(axis=1))
        return Choice(deviance, np.exp(shares @ np.log(variances))[:, 0], (shares @ variances)[:, 0])

    def of_shapes(self, shapes: np.ndarray, most: np.ndarray, beside: np.ndarray) -> Choice:
        """Variances `beside` + 1/(1/`most` + 1/(a*shape)), for each of (shape, mode) and any amplitude a.

        `most` is (row,) and `beside` is (row, mode).
        """
        present = shapes.max(axis=0) > 0
        clearest = (diagonal(self.matrix)[:, None, present] * shapes[:, present]).max(axis=2)
        high = np.log(most[:, None] / shapes[:, present].min(axis=1))
        low = np.minimum(-np.log(100 * clearest), np.log(most[:, None]) - 5)

        def candidates(logs: np.ndarray) -> np.ndarray:
            free = np.exp(logs)[..., None] * shapes[:, None]
            return beside[:, None] + (free / (1 + free / most[:, None, None, None])).reshape(
                len(most), -1, len(present)
            )

        logs, spacing = np.linspace(low, high, _COARSE, axis=-1), (high - low) / (_COARSE - 1)
        deviances = self.deviances(self.visible(candidates(logs))).reshape(logs.shape)
        is_plausible = deviances <= deviances.min(axis=2, keepdims=True) + _RULED_OUT
        first = np.maximum(np.where(is_plausible, logs, np.inf).min(axis=2) - spacing, low)
        last = np.minimum(np.where(is_plausible, logs, -np.inf).max(axis=2) + spacing, high)
        logs = first[..., None] + (last - first)[..., None] * (np.arange(_FINE) + 0.5) / _FINE
        return self.among(candidates(logs), np.repeat((last - first) / (high - low), _FINE, axis=1))

    def of_spectra(self, wavenumbers: np.ndarray, most: np.ndarray, level: np.ndarray) -> Choice:
        """Power laws of the wavenumber up to `most`, which modes that do not bend get. The first gets `level`."""
        bends = wavenumbers > 0
        shapes = bends * (wavenumbers.clip(1e-9) / wavenumbers[bends].min()).clip(1) ** -_POWERS[:, None]
        beside = most[:, None] * ~bends
        beside[:, 0] = level * ~bends[0]
        return self.of_shapes(shapes, most, beside)

    def posterior(self, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each amplitude's mean, and the share of its prior variance that the data take away."""
        covariance = invert(self.matrix + np.eye(variance.shape[1]) / variance[:, None])
        mean = self.amplitudes + times(covariance, self.gradient - self.amplitudes / variance)
        return mean, np.einsum("sij,sji->si", covariance, self.matrix).clip(1e-12, 1)
