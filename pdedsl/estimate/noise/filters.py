"""Turns correlated noise into white noise of the same variance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdedsl.estimate.model.arrangement import Arrangement


@dataclass(frozen=True)
class Filter:
    """For weighted values, as (row, sample). `spectrum` is flat, and infinite for a cosine that tells nothing."""

    arrangement: Arrangement
    is_present: np.ndarray
    spectrum: np.ndarray | None = None
    # What a frame's gain of one deviation adds to each sample.
    gain: np.ndarray | None = None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.transform(values) if self.spectrum is None else self.transform(values) / np.sqrt(self.spectrum)

    def by_frame(self, values: np.ndarray) -> np.ndarray:
        return self.arrangement.place(values).reshape(*values.shape[:-1], self.arrangement.frames, -1)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """To cosines that are independent. Without a spectrum, the cells stay where they are."""
        flat = self._without_gains(self.by_frame(values))
        return flat if self.spectrum is None else self.to_cosines(self._filled(flat))

    def adjoint(self, white: np.ndarray) -> np.ndarray:
        """Of the filter, for what it gave: those values pull on no gap."""
        cells = white if self.spectrum is None else self.to_cosines(white / np.sqrt(self.spectrum), inverse=True)
        return self._without_gains(cells.reshape(len(cells), self.arrangement.frames, -1))[:, self.arrangement.cells]

    def _without_gains(self, placed: np.ndarray) -> np.ndarray:
        if self.gain is not None:
            gain = self.by_frame(self.gain)
            power = (gain**2).sum(axis=1)
            shrink = 1 / (1 + power + np.sqrt(1 + power))
            placed = placed - (np.einsum("rfp,fp->rf", placed, gain) * shrink)[:, :, None] * gain
        return placed.reshape(len(placed), -1)

    def to_cosines(self, flat: np.ndarray, inverse: bool = False) -> np.ndarray:
        from scipy import fft

        shaped = flat.reshape(*flat.shape[:-1], *self.arrangement.shape)
        return (fft.idctn if inverse else fft.dctn)(shaped, axes=self.arrangement.axes, norm="ortho").reshape(
            flat.shape
        )

    def at_samples(self, white: np.ndarray) -> np.ndarray:
        """Whitened values, carried back to where they came from."""
        return (white if self.spectrum is None else self.to_cosines(white, inverse=True))[..., self.arrangement.cells]

    @cached_property
    def _is_gap(self) -> np.ndarray:
        return ~self.arrangement.place(self.is_present).ravel()

    def _filled(self, flat: np.ndarray) -> np.ndarray:
        """With the likeliest values in the gaps, by conjugate gradients, which leaves the likelihood of the rest."""
        if not len(gaps := np.flatnonzero(self._is_gap)):
            return flat

        def precision_times(cells: np.ndarray) -> np.ndarray:
            return self.to_cosines(self.to_cosines(cells) / self.spectrum, inverse=True)[:, gaps]

        filled, probe = flat.copy(), np.zeros(flat.shape)
        direction = residual = -precision_times(flat)
        size = first = (residual**2).sum(axis=1, keepdims=True)
        for _ in range(40):
            if (size <= 1e-6 * first).all():
                break
            probe[:, gaps] = direction
            pushed = precision_times(probe)
            length = size / ((direction * pushed).sum(axis=1, keepdims=True) + 1e-300)
            filled[:, gaps] += length * direction
            residual = residual - length * pushed
            size, before = (residual**2).sum(axis=1, keepdims=True), size
            direction = residual + size / (before + 1e-300) * direction
        return filled

    @cached_property
    def _gap_counts(self) -> tuple[int, int]:
        """Gaps whose neighbours tell their value, and gaps that follow another one."""
        is_gap = self._is_gap.reshape(self.arrangement.frames, -1)
        is_gap = is_gap.T if self.arrangement.frames == 1 else is_gap
        following = int((is_gap[1:] & is_gap[:-1]).sum())
        return int(is_gap.sum()) - following, following

    @property
    def shares(self) -> np.ndarray:
        """How much of each cosine the gaps leave observed, as far as they lie far apart or all together."""
        assert self.spectrum is not None
        (alone, following), precision = self._gap_counts, 1 / self.spectrum
        return ((precision > 0) * (1 - following / len(precision)) - alone * precision / precision.sum()).clip(0)

    @property
    def log_determinant(self) -> float:
        """Of the correlation of the samples."""
        total = 0.0 if self.gain is None else np.log1p((self.by_frame(self.gain) ** 2).sum(axis=1)).sum()
        if self.spectrum is not None:
            (alone, following), logs = self._gap_counts, np.log(self.spectrum[np.isfinite(self.spectrum)])
            total += (
                logs.sum() - following * logs.sum() / max(1, logs.size) + alone * np.log(np.mean(1 / self.spectrum))
            )
        return float(total)
