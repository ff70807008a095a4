"""Levenberg-Marquardt for many signals at once, with shared unknowns, bounds, priors and unknown noise levels.

A signal's unknowns are the heads followed by nuisance terms, such as the start, that have no bounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pdedsl.estimate.heads import Heads
from pdedsl.estimate.priors import Prior

# A step that would lower chi-squared by less than this moves no unknown by more than a fifth of its error.
_NEGLIGIBLE = 0.04
_RIDGE = 1e-12
_DRAG = 1e-8


@dataclass
class Normal:
    """J'J, J'r and r'r for each signal and each group of rows with a noise level of its own; r = data - model."""

    matrix: np.ndarray
    gradient: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, jacobian: np.ndarray, residual: np.ndarray) -> Normal:
        """From (signal, group, unknown, row) and (signal, group, row)."""
        gradient = (jacobian @ residual[..., None])[..., 0]
        return cls(jacobian @ jacobian.swapaxes(-1, -2), gradient, np.einsum("skm,skm->sk", residual, residual))

    @classmethod
    def joined(cls, parts: list[Normal]) -> Normal:
        return cls(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in ("matrix", "gradient", "squares"))
        )

    def finite(self) -> np.ndarray:
        return np.isfinite(self.squares.sum(axis=1) + self.matrix.sum(axis=(1, 2, 3)))


class Objective(Protocol):
    # (signal, group): the least variance that the model's own error allows.
    least_variance: np.ndarray
    # A step that changes the sum of squares by less than this is lost in that error.
    resolution: np.ndarray
    # (signal, nuisance term): the precision of a prior centred on 0.
    nuisance_precision: np.ndarray
    # In multiples of an output's value or natural size.
    longest_step: float

    @property
    def counts(self) -> np.ndarray:
        """(signal, group): how many rows there are."""

    def squares(self, unknowns: np.ndarray, which: np.ndarray) -> np.ndarray: ...

    def linearise(self, unknowns: np.ndarray, which: np.ndarray) -> Normal: ...


@dataclass
class Optimum:
    unknowns: np.ndarray
    variance: np.ndarray
    normal: Normal
    converged: np.ndarray
    # Signals for which the model gave no numbers at the first guess.
    failed: np.ndarray


def invert(matrix: np.ndarray) -> np.ndarray:
    """Of positive semidefinite matrices whose rows may differ in scale by any amount. A zero row stays zero."""
    diagonal = np.einsum("...ii->...i", matrix)
    scale = (diagonal > 1e-280) / np.sqrt(diagonal.clip(1e-280))
    outer = scale[..., :, None] * scale[..., None, :]
    return np.linalg.inv(matrix * outer + _RIDGE * np.eye(matrix.shape[-1])) * outer


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (matrix @ vector[..., None])[..., 0]


def solve_shared(matrix: np.ndarray, gradient: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each signal's solution and covariance, where the `shared` unknowns are one for all and their terms add up."""
    if not shared.any() or len(matrix) == 1:
        covariance = invert(matrix)
        return times(covariance, gradient), covariance
    own, common = np.flatnonzero(~shared), np.flatnonzero(shared)
    alone = invert(matrix[:, own[:, None], own])
    follows = np.zeros((*gradient.shape, len(common)))
    follows[:, own] = -alone @ matrix[:, own[:, None], common]
    follows[:, common, np.arange(len(common))] = 1
    joint = invert((matrix[:, common] @ follows).sum(axis=0))
    solution = follows @ (joint @ np.einsum("spc,sp->c", follows, gradient))
    solution[:, own] += times(alone, gradient[:, own])
    covariance = follows @ joint @ follows.swapaxes(1, 2)
    covariance[:, own[:, None], own] += alone
    return solution, covariance


@dataclass(frozen=True)
class Reduced:
    """The data's normal equations for the heads, with the nuisance terms following them."""

    matrix: np.ndarray
    gradient: np.ndarray
    # A step d in the heads goes with the nuisance step offset + follows @ d.
    offset: np.ndarray
    follows: np.ndarray
    nuisance_covariance: np.ndarray

    @classmethod
    def of(
        cls, normal: Normal, which: np.ndarray, variance: np.ndarray, unknowns: np.ndarray, precision: np.ndarray,
        damping: np.ndarray | float = 0.0,
    ) -> Reduced:  # fmt: skip
        matrix = np.einsum("skij,sk->sij", normal.matrix[which], 1 / variance)
        gradient = np.einsum("ski,sk->si", normal.gradient[which], 1 / variance)
        count, diagonal = gradient.shape[1] - precision.shape[1], np.einsum("sii->si", matrix)
        diagonal *= 1 + np.reshape(damping, (-1, 1))
        diagonal[:, count:] += precision
        covariance = invert(matrix[:, count:, count:])
        offset = times(covariance, gradient[:, count:] - precision * unknowns[:, count:])
        follows = -covariance @ matrix[:, count:, :count]
        reduced = matrix[:, :count, :count] + matrix[:, :count, count:] @ follows
        return cls(reduced, gradient[:, :count] - times(matrix[:, :count, count:], offset), offset, follows, covariance)

    def covariance(self, of_heads: np.ndarray) -> np.ndarray:
        """Of all unknowns, from that of the heads."""
        cross = self.follows @ of_heads
        nuisance = self.nuisance_covariance + cross @ self.follows.swapaxes(1, 2)
        return np.block([[of_heads, cross.swapaxes(1, 2)], [cross, nuisance]])


def minimise(
    objective: Objective, guess: np.ndarray, prior: Prior, which: np.ndarray | None = None, iterations: int = 30
) -> Optimum:
    """Fits the signals `which`; the others keep their guess."""
    heads, unknowns, signals = prior.heads, guess.copy(), len(guess)
    active = np.arange(signals) if which is None else which
    groups, size = objective.counts.shape[1], guess.shape[1]
    normal = Normal(
        np.zeros((signals, groups, size, size)), np.zeros((signals, groups, size)), np.full((signals, groups), np.nan)
    )

    def linearise(which: np.ndarray) -> np.ndarray:
        new = objective.linearise(unknowns[which], which)
        good = new.finite()
        normal.matrix[which[good]], normal.gradient[which[good]] = new.matrix[good], new.gradient[good]
        normal.squares[which[good]] = new.squares[good]
        return good

    # A fit is blocked where a better point could not be linearised.
    failed, converged, blocked = np.zeros((3, signals), bool)
    failed[active] = ~linearise(active)
    active, damping, joint = active[~failed[active]], np.zeros(signals), heads.shared.any()
    freedom = np.maximum(
        objective.counts - (size - heads.shared.sum() * (1 - 1 / signals)) / groups, objective.counts / 4
    ).clip(1)

    def together(values: np.ndarray) -> np.ndarray:
        return np.full(len(values), values.sum()) if joint else values

    def level(squares: np.ndarray, which: np.ndarray) -> np.ndarray:
        return np.maximum(squares / freedom[which], objective.least_variance[which])

    for remaining in reversed(range(iterations)):
        if not len(active):
            break
        here, nuisance = unknowns[active], objective.nuisance_precision[active]
        variance = now = level(normal.squares[active], active)
        for _ in range(1 + (bool(prior.parts) or groups > 1)):
            # Weigh the prior against the noise that will be left after the step, not against today's misfit.
            step = _step(Reduced.of(normal, active, variance, here, nuisance, damping[active]), here, prior, active)
            stride = (abs(step[:, : len(heads)]) / np.maximum(abs(here[:, : len(heads)]), heads.size)).max(
                axis=1, initial=0
            )
            step /= np.maximum(1, (stride.max() if joint else stride[:, None]) / objective.longest_step)
            change = np.einsum(
                "si,ski->sk", step, times(normal.matrix[active], step[:, None]) - 2 * normal.gradient[active]
            )
            weighed, variance = variance, np.clip(level(normal.squares[active] + change, active), 1e-6 * now, now)
        precision = prior.precision(active, len(active))

        def cost(values: np.ndarray, squares: np.ndarray) -> np.ndarray:
            gap, others = values[:, : len(heads)] - prior.mean, values[:, len(heads) :]
            belief = np.einsum("si,si->s", gap, times(precision, gap)) + (nuisance * others**2).sum(axis=1)  # noqa: B023
            return together((squares / weighed).sum(axis=1) + belief)  # noqa: B023

        before = cost(here, normal.squares[active])
        promised = (before - cost(here + step, normal.squares[active] + change)) * (
            weighed / np.maximum(now, objective.resolution[active])
        ).max(axis=1)
        promised = np.full(len(active), promised.max() / len(active) ** 0.5) if joint else promised
        # A function's smoothness can swing between two values for ever, though neither fits clearly better.
        done = (promised < (_NEGLIGIBLE if remaining > iterations // 2 else 1)) & (damping[active] < 1e-2)
        squares = normal.squares[active] + change * done[:, None]
        if not done.all():
            squares[~done] = objective.squares((here + step)[~done], active[~done])
        better = ~done & (cost(here + step, squares) < before)
        unknowns[active[done | better]] += step[done | better]
        if better.any():
            lost = active[better][~linearise(active[better])]
            blocked[lost] = True
            unknowns[lost], better = here[np.isin(active, lost)], better & ~np.isin(active, lost)
        normal.gradient[active[done]] -= times(normal.matrix[active[done]], step[done, None])
        normal.squares[active[done]] = squares[done].clip(0)
        damping[active] = np.where(
            better, damping[active] / 20 * (damping[active] > 1e-7), np.maximum(30 * damping[active], 1e-5)
        )
        # The solver's own error can leave a promised gain out of reach; that matters only if the gain is large.
        stalled = ~done & ~better & (promised < 1)
        converged[active[done | stalled]] = (done | ~blocked[active])[done | stalled]
        active = active[~done & ~stalled & (damping[active] < 1e9)]
    return Optimum(unknowns, level(normal.squares, np.arange(signals)), normal, converged, failed)


def _step(reduced: Reduced, unknowns: np.ndarray, prior: Prior, which: np.ndarray) -> np.ndarray:
    heads, values = prior.heads, unknowns[:, : len(prior.heads)]
    # Constants that trade off exactly would otherwise drift along that line on the Jacobian's rounding.
    drag = reduced.matrix * np.diag(_DRAG * ~heads.in_function)
    for remaining in reversed(range(8 if prior.parts else 1)):
        precision = prior.precision(which, len(which))
        matrix, gradient = reduced.matrix + precision + drag, reduced.gradient - times(precision, values - prior.mean)
        step, covariance = solve_shared(matrix, gradient, heads.shared)
        if remaining:
            prior.adapt(which, values + step, covariance)
    step = _within_bounds(matrix, gradient, step, values, heads)
    return np.concatenate([step, reduced.offset + times(reduced.follows, step)], axis=1)


def _within_bounds(
    matrix: np.ndarray, gradient: np.ndarray, step: np.ndarray, values: np.ndarray, heads: Heads
) -> np.ndarray:
    """Holds outputs that would cross a bound and solves for the rest. A bound is approached before it is reached."""
    low, high = (
        np.where(abs(bound - values) < 1e-3 * heads.size, 1, 0.9) * (bound - values)
        for bound in (heads.lower, heads.upper)
    )
    held = np.zeros(step.shape, bool)
    for _ in range(4):
        crossing = (step < low) | (step > high)
        if not crossing.any():
            break
        held |= crossing
        fixed, free = np.where(held, step.clip(low, high), 0), ~held
        narrowed = matrix * free[:, :, None] * free[:, None, :] + held[:, :, None] * np.eye(len(heads))
        step = fixed + solve_shared(narrowed, free * (gradient - times(matrix, fixed)), heads.shared)[0]
    return step.clip(low, high)
