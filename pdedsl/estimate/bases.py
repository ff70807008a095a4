"""Reduced bases along one axis, for starts and measured boundaries."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pdedsl.language.calculus import Jet
from pdedsl.language.family import Axis
from pdedsl.lowering.stability import is_dissipative
from pdedsl.lowering.system import System, as_real
from pdedsl.solve.space.splines import Knots


@dataclass(frozen=True)
class Basis:
    """Waves on a periodic axis; standing waves where `zeros` gives the derivative that vanishes at each end; else
    splines.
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
        return Knots(*self.axis.ends, self.count).matrix(at)

    def projector(self, at: np.ndarray) -> np.ndarray:
        """(term, place): least squares that stays level where no sensor constrains it."""
        matrix, is_waves = self.matrix(at), self.axis.periodic or self.zeros
        roughness = np.diag(np.arange(self.count)) / self.count if is_waves else np.diff(np.eye(self.count), axis=0)
        strength = 1e-8 if len(at) > 1.5 * self.count else 1e-3
        return np.linalg.solve(matrix.T @ matrix + strength * roughness.T @ roughness, matrix.T)

    def terms_needed(self, values: np.ndarray, at: np.ndarray, noise: np.ndarray, most: float) -> int:
        """Enough to leave only noise in most signals. `values` is (signal, ..., place)."""
        rows, count = values[:64].reshape(min(64, len(values)), -1, len(at)), 4 + self.axis.periodic
        while count < min(most, len(at)):
            matrix = self.with_count(count).matrix(at)
            left = ((rows - (rows @ np.linalg.pinv(matrix).T) @ matrix.T) ** 2).sum(axis=(1, 2))
            freedom = rows.shape[1] * (len(at) - count)
            # The estimate of the noise is itself off by a tenth or so.
            if np.mean(left <= noise[:64] ** 2 * (1.3 * freedom + 2.5 * math.sqrt(2 * freedom))) >= 0.8:
                break
            count += 2 * max(1, count // 10)
        return count


def ring_waves(share: np.ndarray, k: np.ndarray) -> np.ndarray:
    """1, sin, cos, sin 2, cos 2, ... at shares of the period."""
    return np.cos(2 * np.pi * ((k + 1) // 2) * share - np.pi / 2 * (k % 2))
