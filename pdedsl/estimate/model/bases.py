"""Modes along one axis, from the smoothest up, for starts and measured boundaries."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pdedsl.language.calculus import Jet
from pdedsl.language.family import Axis
from pdedsl.lowering.stability import is_dissipative
from pdedsl.lowering.system import System, as_real
from pdedsl.solve.space.splines import Knots

# More places than this tell no better how many terms a series needs.
_PLACES_A_TERM = 32


@dataclass(frozen=True)
class Basis:
    """Waves on a periodic axis; standing waves where `zeros` gives the derivative that vanishes at each end; else
    the shapes that bend least.
    """

    axis: Axis
    count: int = 4
    zeros: tuple[int, ...] = ()

    @classmethod
    def for_state(cls, system: System, state: str, axis: Axis) -> Basis:
        """Without diffusion a start that breaks a boundary condition sends a jump through the domain for ever."""
        here = [c for c in as_real(system).conditions if (c.field, c.axis) == (state, axis.name)]
        zeros = tuple(len(c.residual.along) for c in here if isinstance(c.residual, Jet))
        return cls(axis, zeros=zeros if len(zeros) == len(here) == 2 and not is_dissipative(system) else ())

    def with_count(self, count: int) -> Basis:
        count = max(4, count)
        return replace(self, count=count - (self.axis.periodic and count % 2 == 0))

    def matrix(self, at: np.ndarray) -> np.ndarray:
        """(place, term)."""
        share, k = (at[:, None] - self.axis.ends[0]) / (self.axis.ends[1] - self.axis.ends[0]), np.arange(self.count)
        if self.axis.periodic:
            return ring_waves(share, k)
        if self.zeros:
            return np.sin(np.pi * ((k + 1 - sum(self.zeros) / 2) * share + self.zeros[0] / 2))
        knots, weights = _bending_modes(self.count)
        return knots.matrix(share[:, 0]) @ weights

    @property
    def wavenumbers(self) -> np.ndarray:
        """How many half waves each mode has."""
        k = np.arange(self.count, dtype=float)
        if self.axis.periodic:
            return k + k % 2
        return k + 1 - sum(self.zeros) / 2 if self.zeros else k

    def is_determined_at(self, at: np.ndarray) -> bool:
        """Whether values at these places fix every mix of the modes at least a third as well as even ones would."""
        if len(at) <= self.count:
            return False
        strengths = np.linalg.svd(self.matrix(at), compute_uv=False)
        return bool(strengths[-1] > np.median(strengths) / 3)

    def projector(self, at: np.ndarray) -> np.ndarray:
        """(term, place): least squares that stays level where no sensor constrains it."""
        matrix, strength = self.matrix(at), 1e-8 if self.is_determined_at(at) else 1e-2 * len(at)
        roughness = np.diag((self.wavenumbers / min(self.count, len(at))) ** 4)
        return np.linalg.solve(matrix.T @ matrix + strength * roughness, matrix.T)

    def terms_needed(self, values: np.ndarray, at: np.ndarray, noise: np.ndarray, most: float) -> int:
        """Enough to leave only noise in most signals. `values` is (signal, ..., place)."""
        every = 1 + len(at) // int(_PLACES_A_TERM * min(most, len(at)))
        values, at = values[:64, ..., ::every], at[::every]
        rows, count = values.reshape(len(values), -1, len(at)), 4 + self.axis.periodic
        while count < min(most, len(at)):
            matrix = self.with_count(count).matrix(at)
            left = ((rows - (rows @ np.linalg.pinv(matrix).T) @ matrix.T) ** 2).sum(axis=(1, 2))
            freedom = rows.shape[1] * (len(at) - count)
            # The estimate of the noise is itself off by a tenth or so.
            if np.mean(left <= noise[:64] ** 2 * (1.3 * freedom + 2.5 * math.sqrt(2 * freedom))) >= 0.8:
                break
            count += 2 * max(1, count // 10)
        return count


@lru_cache(maxsize=64)
def _bending_modes(count: int) -> tuple[Knots, np.ndarray]:
    """Orthonormal on [0, 1], as (spline, mode): Legendre's first four, then those with the least fourth derivative.

    Unlike cosines, they follow a smooth function right up to the ends.
    """
    knots = Knots(0.0, 1.0, min(4 * count, 2 * count + 64))
    places = np.linspace(0, 1, 4 * knots.count)
    orthonormal, triangle = np.linalg.qr(knots.matrix(places))
    to_weights = np.linalg.inv(triangle) * math.sqrt(len(places))
    modes = np.linalg.svd(np.diff(to_weights, 4, axis=0))[2][::-1].T
    modes[:, :4] = np.linalg.qr(orthonormal.T @ np.vander(places, 4, increasing=True))[0]
    return knots, to_weights @ modes[:, :count]


def ring_waves(share: np.ndarray, k: np.ndarray) -> np.ndarray:
    """1, sin, cos, sin 2, cos 2, ... at shares of the period."""
    return np.cos(2 * np.pi * ((k + 1) // 2) * share - np.pi / 2 * (k % 2))
