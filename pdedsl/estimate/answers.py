"""Which fit answers each signal, and how two fits of the same data compare."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.optimise.refinement import Fit

# The difference in chi-squared at which the odds between two answers are 100 to 1.
DECISIVE = 2 * math.log(100)


class Answer(NamedTuple):
    """A signal's fit, and its row there."""

    fit: Fit
    row: int
    # Other minima that fit about as well.
    rivals: tuple[Answer, ...] = ()
    # The fit on a declared grid, where the data cannot tell it from the converged equation.
    on_grid: Answer | None = None

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + 1) if self.fit.windows is None else slice(None)

    @property
    def is_sound(self) -> bool:
        return bool(self.fit.is_sound[self.rows].all())

    @property
    def misfit(self) -> float:
        return float(self.fit.misfit[self.rows].max())

    @property
    def heads(self) -> np.ndarray:
        return self.fit.optimum.unknowns[self.row, : len(self.fit.experiment.heads)]

    @property
    def strain(self) -> float:
        """The chi-squared of the equation's error."""
        noises, channels = self.fit.posterior.noises, range(self.fit.pattern.shape[1])
        return sum(noises[self.row, k].strain for k in channels if (self.row, k) in noises)


def answers_of(fit: Fit) -> list[Answer]:
    return [Answer(fit, row) for row in range(len(fit.experiment) if fit.windows is None else 1)]


def by_fit(answers: Iterable[Answer]) -> dict[Fit, tuple[np.ndarray, np.ndarray]]:
    """For each fit: the numbers of its answers, and their rows."""
    groups: dict[Fit, list[tuple[int, int]]] = {}
    for number, answer in enumerate(answers):
        groups.setdefault(answer.fit, []).append((number, answer.row))
    return {fit: (np.array(pairs)[:, 0], np.array(pairs)[:, 1]) for fit, pairs in groups.items()}


def heads_of(answers: list[Answer], experiment: Experiment) -> np.ndarray:
    """(answer, output), on the knots of this experiment."""
    values = np.empty((len(answers), len(experiment.heads)))
    for fit, (numbers, rows) in by_fit(answers).items():
        values[numbers] = experiment.heads.carried_from(fit.experiment.heads, fit.optimum.unknowns[rows])
    return experiment.heads.clipped(values)


def handicap(answer: Answer, other: Answer) -> float:
    """By how much the other is worse, in chi-squared with Akaike's price for each unknown that the data determine.

    Both are judged under the noise model of the closer one.
    """
    judge = min(answer, other, key=lambda entry: entry.misfit)
    if math.isinf(answer.misfit + other.misfit) or answer.fit.windows is not None or other.fit.windows is not None:
        return math.inf if judge is answer else -math.inf
    posterior, rows = judge.fit.posterior, np.array([judge.row])

    def score(entry: Answer) -> float:
        squares = posterior.squares_of(posterior.target[rows] - entry.fit.predicted[[entry.row]], rows)
        determined = entry.fit.posterior.counts[entry.row] - entry.fit.optimum.freedom[entry.row]
        own = np.array([entry.row])
        stated = entry.fit.posterior.prior.stated_cost(entry.fit.optimum.unknowns[own], own).sum()
        return float((squares / posterior.variance[rows]).sum() + 2 * determined.sum() + stated)

    return score(other) - score(answer)
