"""First guess, refinement and diagnosis of a batch of signals, with second tries for what went wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pdedsl.estimate.diagnosis import Diagnosis, diagnose
from pdedsl.estimate.experiment import Experiment
from pdedsl.estimate.heads import choose_knots
from pdedsl.estimate.priors import Population, Prior
from pdedsl.estimate.refine import SOLVER_LEVEL, Refined, refine
from pdedsl.estimate.results import Constant, Function
from pdedsl.estimate.weak import WeakForm, has_weak_form, is_linear
from pdedsl.estimate.windows import split_if_chaotic

# Signals that get a costly second try before it is seen whether that helps.
_FEW = 4


@dataclass(frozen=True)
class Knowledge:
    """What training adds to a fit."""

    population: Population | None = None
    # Proposes the heads for an experiment.
    propose: Callable[[Experiment], np.ndarray | None] | None = None
    # What is reported for every signal: shared unknowns, and those that are undetermined.
    settled: Mapping[str, Constant | Function] = field(default_factory=dict)
    # Says for each signal how it is unlike the training data, or "".
    novelty: Callable[[Experiment], list[str]] | None = None
    undetermined: tuple[str, ...] = ()


UNTRAINED = Knowledge()


@dataclass(frozen=True, eq=False)
class Attempt:
    """One fit of some signals.

    Where `windows` is set its rows are stretches of one signal that begin at those times.
    """

    refined: Refined
    diagnosis: Diagnosis
    windows: np.ndarray | None = None

    def rank(self, row: int) -> tuple[int, float]:
        """Lower is better."""
        order = ("ok", "unidentifiable", "misfit", "not_converged", "blew_up")
        return min(order.index(self.diagnosis.status[row]), 3), float(
            np.nan_to_num(self.diagnosis.rms[row], nan=np.inf)
        )


def first_guess(experiment: Experiment, prior: Prior) -> np.ndarray | None:
    if not len(experiment.heads):
        return np.zeros((len(experiment), 0))
    return WeakForm(experiment).solve(prior) if has_weak_form(experiment) else None


def attempt(
    experiment: Experiment, knowledge: Knowledge, detail: float = 1, searching: bool = False, windows: bool = True
) -> Attempt:
    prior = Prior(experiment.heads, len(experiment), knowledge.population)
    guess = knowledge.propose(experiment) if knowledge.propose and not searching else None
    guess = first_guess(experiment, prior) if guess is None and not searching else guess
    if windows and guess is not None and len(experiment) == 1 and (split := split_if_chaotic(experiment, guess)):
        experiment, begins = split
        refined = refine(
            experiment, np.repeat(guess, len(begins), axis=0), Prior(experiment.heads, len(begins)), detail
        )
        return Attempt(refined, diagnose(refined), begins)
    # Without a weak form the first attempt has searched already, so a second search must look more closely.
    refined = refine(experiment, guess, prior, detail, 8 if searching and not has_weak_form(experiment) else 1)
    return Attempt(refined, diagnose(refined))


def best_attempts(experiment: Experiment, knowledge: Knowledge, windows: bool = True) -> list[tuple[Attempt, int]]:
    """Each signal's fit and its row there. A signal that is not fitted well is tried again, with ever less assumed."""
    first, joint = attempt(experiment, knowledge, windows=windows), experiment.heads.shared.any()
    best = [(first, row) for row in range(len(experiment))]

    def deserving(stage: str) -> list[int]:
        return [k for k, (fit, row) in enumerate(best) if _deserves(stage, fit, row, knowledge)]

    def retry(stage: str, group: list[int], start: Knowledge = UNTRAINED) -> bool:
        """Whether it mended a signal."""
        subset, detail = experiment.select(np.array(group)), 2 if stage in ("richer", "alone") else 1
        own = {n: k for n, k in choose_knots(subset.family, subset.data, detail).items() if n not in experiment.fixed}
        fit = attempt(replace(subset, knots={**experiment.knots, **own}), start, detail, stage == "search", windows)
        old = [best[k][0].rank(best[k][1]) for k in group]
        wins = [stage == "untrained" or _is_better(fit.rank(row), rank) for row, rank in enumerate(old)]
        for row, k in enumerate(group):
            best[k] = (fit, row) if (np.mean(wins) > 0.5 if joint else wins[row]) else best[k]
        return any(won and fit.rank(row)[0] < old[row][0] for row, won in enumerate(wins))

    def follow_the_others() -> None:
        """Signals of one family are mostly alike, so those that were fitted well show the rest where to begin."""
        good = [(fit, row) for fit, row in best if fit.diagnosis.status[row] == "ok" and fit.windows is None]
        if good and not joint and (wanted := deserving("like the others")):
            levels = np.median([_levels(fit, row) for fit, row in good], axis=0).tolist()
            start = Knowledge(propose=lambda subset: np.tile(subset.heads.each(levels), (len(subset), 1)))
            retry("like the others", wanted, start)

    for stage in ("untrained", "richer", "alone", "search"):
        if stage == "richer":
            follow_the_others()
        wanted = deserving(stage)
        if joint and stage != "alone" and len(wanted) >= 0.25 * len(best):
            retry(stage, list(range(len(best))))
        elif not joint and wanted and stage in ("untrained", "richer"):
            retry(stage, wanted)
        # The costly stages go on for as long as they help.
        while not joint and wanted and stage in ("alone", "search"):
            few, rest = wanted[:_FEW], wanted[_FEW:]
            if not sum(retry(stage, group) for group in ([[k] for k in few] if stage == "alone" else [few])):
                break
            follow_the_others()
            wanted = sorted(set(rest) & set(deserving(stage)))
    return best


def _levels(fit: Attempt, row: int) -> list[float]:
    """Each constant, and the mean of each function."""
    values = fit.refined.optimum.unknowns[row]
    return [values[part].mean() for part in fit.refined.experiment.heads.layout.slices.values()]


def _deserves(stage: str, fit: Attempt, row: int, knowledge: Knowledge) -> bool:
    status, experiment = fit.diagnosis.status[row], fit.refined.experiment
    poor = status not in ("ok", "unidentifiable")
    if stage == "untrained":
        return knowledge.population is not None and (poor or bool(fit.diagnosis.surprising[row]))
    has_functions = any(unknown.arguments for unknown in experiment.heads.unknowns)
    if not poor and not (stage == "richer" and has_functions):
        return False
    if stage == "alone":
        return len(experiment) > 1 and fit.windows is None
    share = fit.diagnosis.rms[row] / experiment.spread[row].max()
    if stage in ("search", "like the others"):
        # Where unknowns enter linearly, a small misfit is the equation's own and not a wrong minimum.
        is_small = share < 0.1 + 1.5 * experiment.noise[row].max() / experiment.spread[row].max()
        names = tuple(experiment.heads.layout.slices)
        return bool(names) and not (is_small and is_linear(experiment.system, names))
    could_refine_start = min(map(len, experiment.lattice.coordinates)) > 8 and len(experiment.family.starts) < len(
        experiment.system.states
    )
    is_inexact = share > SOLVER_LEVEL / 3 and fit.diagnosis.rms[row] > 3 * experiment.noise[row].max()
    return (has_functions and (poor or is_inexact)) or (could_refine_start and poor)


def _is_better(new: tuple[int, float], old: tuple[int, float]) -> bool:
    """A clearly smaller residual wins; otherwise a better status does, unless its residual is clearly larger."""
    return new[1] < 0.8 * old[1] or (new[0] < old[0] and new[1] < 1.1 * old[1])


def by_attempt(best: list[tuple[Attempt, int]]) -> dict[Attempt, tuple[np.ndarray, np.ndarray]]:
    groups: dict[Attempt, list[tuple[int, int]]] = {}
    for number, (fit, row) in enumerate(best):
        groups.setdefault(fit, []).append((number, row))
    return {fit: (np.array(pairs)[:, 0], np.array(pairs)[:, 1]) for fit, pairs in groups.items()}
