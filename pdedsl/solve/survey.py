"""What is known of a problem before the solves that count."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdedsl.lowering.system import System
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.adaptation import Adapted
from pdedsl.solve.space.grading import Gradings
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.spots import Spots
from pdedsl.solve.stiffness import Frozen, crossing_rates


@dataclass(frozen=True)
class Snapshots:
    """States that a rough solve passed through, as (snapshot, real state, *grid), each with its parameters."""

    system: System
    layout: Layout
    grid: Grid
    parameters: np.ndarray
    states: np.ndarray
    times: np.ndarray

    @cached_property
    def frozen(self) -> Frozen:
        return Frozen.at(self.system, self.layout, self.grid, self.parameters, self.states, self.times)

    @cached_property
    def crossings(self) -> np.ndarray:
        """For each axis, the most cells that a wave crosses in unit time, over the number of cells."""
        rates = crossing_rates(self.system, self.layout, self.grid, self.parameters, self.states, self.times)
        return rates / self.grid.counts


@dataclass(frozen=True)
class Survey:
    spots: Spots = ()
    adapted: Adapted | None = None
    # A scheme must suit what the boundaries and the sources bring, as well as the start.
    reached: Snapshots | None = None
    # Whether a rough solve needed a fallback, so that differences of high order are not worth a try.
    is_fragile: bool = False

    @property
    def gradings(self) -> Gradings:
        return self.adapted.gradings if self.adapted and any(self.adapted.gradings) else ()


UNSURVEYED = Survey()
