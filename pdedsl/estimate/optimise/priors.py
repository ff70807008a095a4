"""What is believed of the unknowns before the data are seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pdedsl.estimate.model.blocks import Block
from pdedsl.estimate.model.heads import Heads, roughness
from pdedsl.estimate.normal import Sharing, diagonal, outer, times

# With no other knowledge a value may be this many times its magnitude.
VAGUE = 1e4
# The deviation of a prior that the data overrule, in multiples of a plausible amplitude.
_FLAT = 30.0


@dataclass(frozen=True)
class Population:
    """A normal distribution over the heads, learned from training signals."""

    mean: np.ndarray
    precision: np.ndarray


@dataclass
class Prior:
    """A normal distribution for each row: of the unknowns, or of their logarithms where `is_logged`.

    Constants have none, unless the text states one or training gave a population. The evidence chooses the precision of
    `functions` and `blocks` between optimisations. `cautious` is the roughest that it leaves plausible, and serves the
    intervals.
    """

    heads: Heads
    population: Population | None
    functions: list[tuple[slice, tuple[int, ...]]]
    blocks: Sequence[tuple[slice, Block]]
    sharing: Sharing
    held: np.ndarray
    mean: np.ndarray
    # The part of the precision that the evidence leaves alone.
    fixed: np.ndarray
    # (row, ...). A shared function's part is divided among the rows that share it.
    precision: np.ndarray
    cautious: np.ndarray
    is_logged: np.ndarray
    # A slope of the cost, where it was measured, and over what distance it levels off. See `volume`.
    tilt: np.ndarray
    tilted_at: np.ndarray
    tilt_reach: np.ndarray

    @classmethod
    def of(
        cls, heads: Heads, rows: int, population: Population | None = None, blocks: Sequence[tuple[slice, Block]] = ()
    ) -> Prior:
        size, count = max([len(heads), *(part.stop for part, _ in blocks)]), len(heads)
        sharing = Sharing(np.pad(heads.shared, (0, size - count)), rows if heads.shared.any() else 1)
        mean, fixed, held = np.zeros(size), np.zeros((size, size)), np.zeros(size, bool)
        if population:
            mean[:count], fixed[:count, :count] = population.mean, population.precision
        for name, place in () if population else heads.anchors.items():
            part, row = heads.layout.slices[name], heads.knots[name][0].matrix(np.array([place]))
            fixed[part, part] += row.T @ row * (VAGUE / heads.size[part.start]) ** 2
        is_logged = np.zeros((rows, size), bool)
        for unknown in () if population else (unknown for unknown in heads.unknowns if unknown.prior):
            assert unknown.prior is not None
            place = heads.constants[unknown.name]
            mean[place], deviation, is_logged[:, place] = unknown.prior.as_normal()
            fixed[place, place] = deviation**-2
        fixed[sharing.shared] /= sharing.members
        functions = [
            (heads.layout.slices[name], tuple(along.count for along in knots))
            for name, knots in heads.layout.knots.items()
            if knots and not population
        ]
        precision = np.tile(fixed, (rows, 1, 1))
        # A place that a signal has no block in stays at 0.
        diagonal(precision)[:, count:] = 1
        for part, block in blocks:
            held[part] = block.is_held
            own = block.belongs_to(np.arange(rows))[:, None]
            np.copyto(diagonal(precision)[:, part], _first_deviation(block) ** -2.0, where=own)
        by_row = (
            precision,
            precision.copy(),
            is_logged,
            np.zeros((rows, size)),
            np.zeros((rows, size)),
            np.ones((rows, size)),
        )
        prior = cls(heads, population, functions, blocks, sharing, held, mean, fixed, *by_row)
        prior.bend_moderately(np.tile(heads.size, (rows, 1)), np.arange(rows), by_factors=False)
        return prior

    @property
    def is_adaptive(self) -> bool:
        return bool(self.functions) or any(
            b.prior in ("smooth", "input") or b.channel is not None for _, b in self.blocks
        )

    def bend_moderately(self, values: np.ndarray, rows: np.ndarray, by_factors: bool) -> None:
        """Until the evidence is known, a function may bend by about its size, or by a factor if it keeps its sign."""
        for part, counts in self.functions:
            modes, wavenumbers = function_modes(counts)
            is_logged = by_factors and bool(self.heads.is_scale[part.start])
            size = np.ones(len(rows)) if is_logged else self.heads.magnitudes(values)[:, part].mean(axis=1)
            deviation = size[:, None] * np.append(VAGUE, 1 / wavenumbers[1:].clip(1) ** 2)
            precision = modes.T @ (modes / deviation[:, :, None] ** 2)
            self.choose(part, rows, precision, precision, np.full(len(rows), is_logged))

    def choose(
        self, part: slice, rows: np.ndarray, precision: np.ndarray, cautious: np.ndarray, is_logged: np.ndarray
    ) -> None:
        share = self.sharing.members if self.sharing.shared[part.start] else 1
        self.precision[rows, part, part] = self.fixed[part, part] + precision / share
        self.cautious[rows, part, part] = self.fixed[part, part] + cautious / share
        self.is_logged[rows, part] = is_logged[:, None]

    def copies(self, rows: np.ndarray) -> Prior:
        names = ("precision", "cautious", "is_logged", "tilt", "tilted_at", "tilt_reach")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def _gap(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values, is_logged = unknowns.copy(), self.is_logged[rows]
        values[is_logged] = np.log(abs(unknowns[is_logged]).clip(1e-150))
        return values - self.mean

    def _along_tilt(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray | float:
        return np.tanh((unknowns - self.tilted_at[rows]) / self.tilt_reach[rows]) if self.tilt.any() else 0.0

    def cost(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Minus twice its logarithm."""
        tilted = (self.tilt[rows] * self.tilt_reach[rows] * self._along_tilt(unknowns, rows)).sum(axis=1)
        return self.cost_of(np.ones(1), unknowns, rows) + tilted

    def stated_cost(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(row, constant): the squared distance of each from its stated prior, in deviations; 0 without one."""
        places = list(self.heads.constants.values())
        is_stated = np.array(
            [bool(u.prior) and not self.population for u in self.heads.unknowns if not u.arguments], bool
        )
        return self._gap(unknowns, rows)[:, places] ** 2 * np.diag(self.fixed)[places] * is_stated

    def cost_of(self, chosen: np.ndarray, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        gap = self._gap(unknowns, rows) * chosen
        return np.einsum("si,si->s", gap, times(self.precision[rows], gap))

    def equations(
        self, unknowns: np.ndarray, rows: np.ndarray, cautious: bool = False, without: slice | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its matrix and gradient, to add to the data's."""
        matrix = (self.cautious if cautious else self.precision)[rows]
        if without is not None:
            matrix[:, without, without] = self.fixed[without, without]
        gradient = -times(matrix, self._gap(unknowns, rows))
        gradient -= self.tilt[rows] * (1 - self._along_tilt(unknowns, rows) ** 2) / 2
        if (is_logged := self.is_logged[rows]).any():
            slope = 1 / np.where(is_logged, unknowns + 1e-150, 1)
            return matrix * outer(slope), gradient * slope
        return matrix, gradient


def _first_deviation(block: Block) -> np.ndarray:
    size = block.size.reshape(len(block.size), -1)
    if block.prior in ("trained", "span"):
        return np.ones_like(size)
    if block.prior == "smooth":
        return size / np.hypot(1, (block.wavenumbers / 3) ** 2)
    return size * (_FLAT if block.prior in ("flat", "level") else 1)


@lru_cache(maxsize=16)
def function_modes(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """(mode, weight): a spline's amplitudes in the modes of its roughness; and their wavenumbers.

    The level and the slopes come first, with the wavenumber 0.
    """
    costs, shapes = np.linalg.eigh(roughness(counts))
    planes = 1 + len(counts)
    costs[:planes] = 0
    places = np.indices(counts).reshape(len(counts), -1)
    shapes[:, :planes] = np.linalg.qr(np.vstack([np.ones(len(costs)), places]).T)[0]
    return shapes.T / np.sqrt(len(costs)), 2 * (costs / costs[planes]) ** 0.25
