"""What a solve is asked for and what it returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import sympy as sp

from pdedsl.solve.space.grading import Gradings
from pdedsl.solve.time.job import VALUES

Stepper = Literal["ftcs", "explicit", "chebyshev", "implicit", "bdf", "exponential"]


@dataclass(frozen=True)
class Resolution:
    """How a system is discretised. `accuracy` is the order in space; the exponential stepper is spectral."""

    counts: tuple[int, ...]
    stepper: Stepper
    accuracy: int = 2
    upwind: bool = False
    step: float = np.inf
    # Relative error allowed in one step.
    tolerance: float = 1e-6
    gradings: Gradings = ()
    # How many schemes failed before this one was chosen.
    fallback: int = 0
    # The least depth or density that a flux divides by.
    floor: float = 0.0
    # Divisors that are positive at the start, and that no step may take through zero.
    positive: tuple[sp.Expr, ...] = ()

    @property
    def is_banded(self) -> bool:
        """Whether its stepper factorises a band."""
        return self.stepper in ("implicit", "bdf")

    @property
    def method(self) -> tuple[bool, int, bool]:
        """What sets it apart from a fallback: whether it iterates, its order (0 if spectral), and its upwinding."""
        return self.stepper == "bdf", self.accuracy * (self.stepper != "exponential"), self.upwind

    def __str__(self) -> str:
        space = "spectral" if self.stepper == "exponential" else f"order {self.accuracy}" + " upwind" * self.upwind
        return f"{self.stepper}, {space}, {' x '.join(map(str, self.counts))}{' graded' * any(self.gradings)} nodes"


@dataclass(frozen=True)
class Group:
    """Signals come in groups of `size`: one, and its changes by about a millionth.

    A group takes the same steps, and they are short enough for its differences to be accurate too. Where those are
    recorded, each is multiplied by its signal's factor.
    """

    size: int = 1
    recording: int = VALUES
    factors: np.ndarray = field(default_factory=lambda: np.zeros(1))

    def of(self, rows: np.ndarray) -> Group:
        return self if self.recording == VALUES else replace(self, factors=self.factors[rows])


ALONE = Group()


@dataclass(frozen=True)
class Solution:
    """`values` is (signal, real state, sample), and NaN for a signal whose status is not OK."""

    values: np.ndarray
    status: np.ndarray
    steps: np.ndarray
    # (signal, real state, *grid) at the last time.
    last: np.ndarray
