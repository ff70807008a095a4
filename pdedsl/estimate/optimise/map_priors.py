"""Normal priors on one signal's map, which the evidence adjusts: a spectrum, or small differences that allow edges.

Arrays are (..., amplitude). `information` is about the diagonal of the data's normal equations.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pdedsl.estimate.model.blocks import combined
from pdedsl.estimate.model.maps import Map

# Bands of wavenumbers grow by this factor, and hold at least so many amplitudes.
_WIDENING, _FEWEST = 2 ** (1 / 3), 6
# The most that a band's variance grows by at once.
_GROWTH = 30
# Differences under this share of the typical one count as level.
_LEVEL = 0.1


@dataclass(frozen=True)
class Bands:
    """Boxes of neighbouring wavenumbers."""

    map: Map

    @cached_property
    def _firsts(self) -> list[np.ndarray]:
        least, found = math.ceil(_FEWEST ** (1 / len(self.map.counts))), []
        for count in self.map.counts:
            firsts = [0]
            while (following := max(firsts[-1] + least, round(firsts[-1] * _WIDENING))) <= count - least:
                firsts.append(following)
            found.append(np.array(firsts))
        return found

    def _sums(self, values: np.ndarray) -> np.ndarray:
        for axis, firsts in enumerate(self._firsts):
            values = np.add.reduceat(values, firsts, axis)
        return values

    @cached_property
    def sizes(self) -> np.ndarray:
        return self._sums(np.ones(self.map.counts))

    @cached_property
    def is_in_top_octave(self) -> np.ndarray:
        return reduce(
            np.logical_or.outer, [2 * at >= count for at, count in zip(self._firsts, self.map.counts, strict=True)]
        )

    def means(self, values: np.ndarray) -> np.ndarray:
        """Over any rows too."""
        return self._sums(values.reshape(-1, *self.map.counts).mean(axis=0)) / self.sizes

    def spread(self, values: np.ndarray) -> np.ndarray:
        for axis, (firsts, count) in enumerate(zip(self._firsts, self.map.counts, strict=True)):
            values = np.repeat(values, np.diff(firsts, append=count), axis)
        return values.ravel()


@dataclass(frozen=True)
class Spectrum:
    """Independent amplitudes, with one variance for each band."""

    bands: Bands
    variances: np.ndarray
    size: float
    updates: int = 0
    # Whether some band's prior still keeps the map from what the data clearly show.
    is_too_narrow: bool = False

    @classmethod
    def first(cls, entry: Map, signal: int) -> Spectrum:
        bands, size = Bands(entry), float(entry.size[signal])
        blank, power = cls(bands, np.zeros(0), size), bands.means(entry.first[signal] ** 2)
        if np.isfinite(entry.noise[signal]):
            return blank._likeliest(power, np.full(power.shape, entry.noise[signal]))
        return replace(blank, variances=power + size**2 / bands.means(1 + entry.wavenumbers) ** (len(entry.counts) + 2))

    @cached_property
    def variance(self) -> np.ndarray:
        return self.bands.spread(self.variances)

    def times(self, amplitudes: np.ndarray) -> np.ndarray:
        """The precision."""
        return amplitudes / self.variance

    def pull(self, random: np.random.Generator) -> np.ndarray:
        """A draw whose covariance is the precision."""
        return random.standard_normal(len(self.variance)) / np.sqrt(self.variance)

    def preconditioner(self, information: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda residuals: residuals / (information + 1 / self.variance)

    def updated(self, amplitudes: np.ndarray, determined: np.ndarray, is_far: bool) -> Spectrum:
        """`determined` is each band's share of its variance that the data took away."""
        power, noise = self.bands.means(amplitudes**2) / determined**2, self.variances * (1 / determined - 1)
        # Far from the optimum, a map makes up for its linearisation with detail that it will not keep.
        factors = np.minimum(self._likeliest(power, noise).variances / self.variances, _GROWTH)
        is_too_narrow = is_far and bool(((factors == _GROWTH) & (power > 3 * noise) & (determined < 0.5)).any())
        # The draws' own scatter would keep a band near the noise swinging, so later updates count less and less.
        variances = self.variances * factors ** (1 if is_too_narrow else min(1, 2 / (1 + self.updates)))
        return replace(
            self, variances=variances, updates=self.updates + (not is_too_narrow), is_too_narrow=is_too_narrow
        )

    def _likeliest(self, power: np.ndarray, noise: np.ndarray) -> Spectrum:
        """From the power of unshrunk estimates. Where noise hides it, it falls off at least as a random walk's does.

        So it does in a spline's top octave, whose waves can vanish at the sensors and grow between them.
        """
        doubt, wavenumbers = noise * np.sqrt(2 / self.bands.sizes), self.bands.means(1 + self.bands.map.wavenumbers)
        variances = np.maximum(np.maximum(power - noise, doubt / 2), (1e-9 * self.size) ** 2)
        is_hidden = (power - noise < 3 * doubt) | (self.bands.is_in_top_octave & self.bands.map.is_coefficient)
        for band in map(tuple, np.argwhere(is_hidden)):
            before = [(*band[:k], at - 1, *band[k + 1 :]) for k, at in enumerate(band) if at]
            falls = [
                variances[other] * (wavenumbers[other] / wavenumbers[band]) ** (power.ndim + 1) for other in before
            ]
            variances[band] = min(variances[band], max(falls, default=self.size**2))
        return replace(self, variances=variances)


@dataclass(frozen=True)
class Edges:
    """Total variation, as a precision for the differences of neighbouring weights that falls with their size."""

    map: Map
    # (*counts): for the differences from each weight to the next along every axis.
    precisions: np.ndarray

    @classmethod
    def around(cls, entry: Map, amplitudes: np.ndarray, freedom: float) -> Edges:
        """MacKay's choice of the scale, at which the prior's cost equals the `freedom` that the data determine."""
        values = entry.change(amplitudes)[0]
        squares = sum(np.diff(values, axis=k, append=values.take([-1], k)) ** 2 for k in range(values.ndim))
        squares = np.asarray(squares) + 1e-18
        shape = 1 / np.sqrt(squares + _LEVEL**2 * np.sqrt(squares).mean() ** 2)
        return cls(entry, shape * max(1.0, freedom) / (shape * squares).sum())

    @cached_property
    def _root(self) -> Any:
        """Its transpose times itself is the weights' precision."""
        index, rows = np.arange(self.precisions.size).reshape(self.map.counts), []
        whole = sparse.eye_array(index.size, format="csr")
        for axis in range(index.ndim):
            here, following = np.delete(index, -1, axis).ravel(), np.delete(index, 0, axis).ravel()
            rows.append(sparse.diags_array(np.sqrt(self.precisions.ravel()[here])) @ (whole[following] - whole[here]))
        # The level may be off by about its size.
        return sparse.vstack([*rows, whole / (self.map.size.max() * math.sqrt(index.size))], format="csr")

    def times(self, amplitudes: np.ndarray) -> np.ndarray:
        values = self.map.change(amplitudes).reshape(-1, self.precisions.size)
        return self.map.transposed((self._root.T @ (self._root @ values.T)).T).reshape(amplitudes.shape)

    def pull(self, random: np.random.Generator) -> np.ndarray:
        return self.map.transposed(self._root.T @ random.standard_normal(self._root.shape[0]))[0]

    def preconditioner(self, information: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A sparse factorisation between two scalings of the cosines: exact if either part is even."""
        entry, count = self.map, self.precisions.size
        norms = reduce(np.multiply.outer, [(matrix**2).sum(axis=0) for matrix in entry.matrices()]).ravel()
        prior = (
            np.median(self.precisions)
            * combined([2 * np.sin(np.pi * np.arange(n) / (2 * n)) for n in entry.counts]) ** 2
        )
        seen = information / norms
        # The information where it matches the prior.
        even = max(float(np.min(np.maximum(seen, prior))), 1e-9 * prior.max())
        matrix = (self._root.T @ self._root + even * sparse.eye_array(count)).tocsc()
        factors = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        scale = np.sqrt((even + prior) / (seen + prior + 1e-300)) / norms

        def precondition(residuals: np.ndarray) -> np.ndarray:
            values = entry.change(residuals * scale).reshape(-1, count)
            return entry.transposed(factors.solve(values.T).T) * scale

        return precondition
