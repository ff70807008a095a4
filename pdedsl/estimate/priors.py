"""What is believed of the coefficients before the data are seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdedsl.estimate.heads import Heads

# With no other knowledge a coefficient may be this many times its natural size.
VAGUE = 1e4
_ANCHORED = 1e-4


@dataclass(frozen=True)
class Population:
    """A normal distribution over the heads, learned from training signals."""

    mean: np.ndarray
    precision: np.ndarray


class Prior:
    """The population where there is one. Otherwise functions are smooth, to a degree that the data choose."""

    def __init__(self, heads: Heads, signals: int, population: Population | None = None) -> None:
        self.heads, self.population = heads, population
        functions = [] if population else [unknown for unknown in heads.unknowns if unknown.arguments]
        self.parts = [heads.layout.slices[unknown.name] for unknown in functions]
        self.roughness = [heads.roughness(unknown.name) for unknown in functions]
        self.ranks = [len(matrix) - 1 - len(u.arguments) for matrix, u in zip(self.roughness, functions, strict=True)]
        self.natural = np.array([heads.size[part.start] ** -2 for part in self.parts])
        self.strength = np.tile(100 * self.natural, (signals, 1))
        self.mean = population.mean if population else np.zeros(len(heads))

    def precision(self, which: np.ndarray, copies: int = 1) -> np.ndarray:
        """(signal, output, output). A shared unknown's part is divided among the `copies` signals that share it."""
        if self.population:
            return np.broadcast_to(self.population.precision, (len(which), *self.population.precision.shape))
        precision = np.tile(
            np.diag((VAGUE * np.maximum(self.heads.size, abs(self.heads.typical))) ** -2.0), (len(which), 1, 1)
        )
        for k, part in enumerate(self.parts):
            precision[:, part, part] += self.strength[which, k, None, None] * self.roughness[k]
        for name, place in self.heads.anchors.items():
            part, row = self.heads.layout.slices[name], self.heads.knots[name][0].matrix(np.array([place]))
            precision[:, part, part] += row.T @ row / (_ANCHORED * self.heads.size[part.start]) ** 2
        precision[:, self.heads.shared] /= copies
        return precision

    def adapt(self, which: np.ndarray, values: np.ndarray, covariance: np.ndarray) -> None:
        """One fixed-point step towards the smoothness under which the data are likeliest."""
        for k, part in enumerate(self.parts):
            strength, weights, matrix = self.strength[which, k], values[:, part], self.roughness[k]
            determined = self.ranks[k] - strength * np.einsum("sij,ij->s", covariance[:, part, part], matrix)
            rough = np.einsum("si,si->s", weights @ matrix, weights)
            # A function that is already a plane gains nothing from more stiffness, and could never bend again.
            ceiling = strength * np.select([determined < 1e-3, determined < 0.03], [0.1, 1], 30)
            proposed = np.minimum(np.where(determined > 0, determined / rough.clip(1e-300), ceiling), ceiling)
            # Roughness under 1e-7 of the function's size is beyond what rounding lets the fit see.
            stiffest = 1e12 / np.maximum((weights**2).mean(axis=1), 1e-4 / self.natural[k])
            self.strength[which, k] = np.maximum(proposed, strength / 30).clip(1e-16 * stiffest, stiffest)
