"""Normal equations for many signals at once, some of whose unknowns they may share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

# The standard errors that a 95% interval spans on each side, where the noise is known.
Z_95 = float(special.ndtri(0.975))
_RIDGE = 1e-12


@dataclass
class Normal:
    """J'J, J'r and r'r for each row and each channel, which has a noise level of its own; r = data - model."""

    matrix: np.ndarray
    gradient: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, jacobian: np.ndarray, residual: np.ndarray) -> Normal:
        """From (row, channel, unknown, sample) and (row, channel, sample)."""
        squares = np.einsum("...m,...m->...", residual, residual)
        return cls(jacobian @ jacobian.swapaxes(-1, -2), times(jacobian, residual), squares)

    @classmethod
    def empty(cls, rows: int, channels: int, size: int) -> Normal:
        shape = (rows, channels)
        return cls(np.zeros((*shape, size, size)), np.zeros((*shape, size)), np.full(shape, np.nan))

    @classmethod
    def joined(cls, parts: list[Normal]) -> Normal:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: np.ndarray | tuple[int, int]) -> Normal:
        return Normal(self.matrix[rows], self.gradient[rows], self.squares[rows])

    def __setitem__(self, rows: np.ndarray | tuple[int, int], other: Normal) -> None:
        self.matrix[rows], self.gradient[rows], self.squares[rows] = other.matrix, other.gradient, other.squares

    def finite(self) -> np.ndarray:
        return np.isfinite(self.squares.sum(axis=1) + self.matrix.sum(axis=(1, 2, 3)))

    def weighed(self, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the gradient of all channels together."""
        return np.einsum("skij,sk->sij", self.matrix, 1 / variance), np.einsum(
            "ski,sk->si", self.gradient, 1 / variance
        )

    def after(self, step: np.ndarray) -> Normal:
        """As far as the model is linear."""
        gradient = self.gradient - times(self.matrix, step[:, None])
        squares = self.squares - np.einsum("si,ski->sk", step, self.gradient + gradient)
        return Normal(self.matrix, gradient, squares.clip(0))


def diagonal(matrix: np.ndarray) -> np.ndarray:
    """A view, which may be written to."""
    return np.einsum("...ii->...i", matrix)


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (matrix @ vector[..., None])[..., 0]


def outer(vector: np.ndarray) -> np.ndarray:
    return vector[..., :, None] * vector[..., None, :]


def _unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix scaled to it and made regular, and the scale. A zero row has the scale 0."""
    scale = (diagonal(matrix) > 1e-280) / np.sqrt(diagonal(matrix).clip(1e-280))
    scaled = matrix * outer(scale)
    diagonal(scaled)[...] += _RIDGE
    return scaled, scale


def invert(matrix: np.ndarray) -> np.ndarray:
    """Of positive semidefinite matrices whose rows may differ in scale by any amount. A zero row stays zero."""
    scaled, scale = _unit_diagonal(matrix)
    return np.linalg.inv(scaled) * outer(scale)


def log_determinant(matrix: np.ndarray) -> np.ndarray:
    """Of what `invert` inverts."""
    return np.linalg.slogdet(_unit_diagonal(matrix)[0])[1] + np.log(diagonal(matrix).clip(1e-280)).sum(axis=-1)


def eliminate(matrix: np.ndarray, gradient: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The equations of the unknowns that are `kept`, with the others following them."""
    own, others = np.flatnonzero(kept), np.flatnonzero(~kept)
    coupling = matrix[..., own[:, None], others]
    follow = coupling @ invert(matrix[..., others[:, None], others])
    reduced = matrix[..., own[:, None], own] - follow @ coupling.swapaxes(-1, -2)
    return reduced, gradient[..., own] - times(follow, gradient[..., others])


@dataclass(frozen=True)
class Sharing:
    """Rows come in groups of `members`, and the `shared` unknowns are one for all of a group."""

    shared: np.ndarray
    members: int = 1

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over its group."""
        if self.members == 1:
            return values
        return np.repeat(values.reshape(-1, self.members, *values.shape[1:]).sum(axis=1), self.members, axis=0)

    def any(self, flags: ArrayLike) -> np.ndarray:
        return self.total(np.asarray(flags, int)) > 0

    def step(self, matrix: np.ndarray, gradient: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
        if self.members > 1:
            return self.solve(matrix, gradient, held)[0]
        scaled, scale = _unit_diagonal(_holding(matrix, held))
        return scale * np.linalg.solve(scaled, (scale * gradient)[..., None])[..., 0]

    def solve(
        self, matrix: np.ndarray, gradient: np.ndarray, held: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's solution and covariance. Both are 0 for the unknowns that are `held`."""
        matrix = _holding(matrix, held)
        if self.members == 1:
            covariance = invert(matrix)
            return times(covariance, gradient), covariance
        own, common = np.flatnonzero(~self.shared), np.flatnonzero(self.shared)
        alone = invert(matrix[:, own[:, None], own])
        follows = np.zeros((*gradient.shape, len(common)))
        follows[:, own] = -alone @ matrix[:, own[:, None], common]
        follows[:, common, np.arange(len(common))] = 1
        joint = np.repeat(invert(self.total(matrix[:, common] @ follows)[:: self.members]), self.members, axis=0)
        solution = times(follows @ joint, self.total(np.einsum("spc,sp->sc", follows, gradient)))
        solution[:, own] += times(alone, gradient[:, own])
        covariance = follows @ joint @ follows.swapaxes(1, 2)
        covariance[:, own[:, None], own] += alone
        return solution, covariance

    def from_others(self, covariance: np.ndarray, added: np.ndarray) -> np.ndarray:
        """Where each row's own errors add this to its covariance: what those of the rest of its group add."""
        if self.members == 1:
            return np.zeros_like(added)
        common = np.flatnonzero(self.shared)
        block = (slice(None), common[:, None], common)
        follows = covariance[:, :, common] @ invert(covariance[block])
        return follows @ (self.total(added[block]) - added[block]) @ follows.swapaxes(1, 2)


def _holding(matrix: np.ndarray, held: np.ndarray | None) -> np.ndarray:
    return matrix if held is None or not held.any() else matrix * outer(~held)
