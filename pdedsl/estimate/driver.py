"""From an experiment to each signal's best fit: a guess, its refinement at the resolution that matters, and a search
where that fails. Fits are ranked by their likelihood alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pdedsl.estimate.answers import DECISIVE, Answer, answers_of, by_fit, handicap, heads_of
from pdedsl.estimate.declared_grid import Origin, origin_of
from pdedsl.estimate.first_guess import first_guess, piloted
from pdedsl.estimate.guess.search import Minima, search
from pdedsl.estimate.guess.weak import is_linear
from pdedsl.estimate.guess.windows import split_if_chaotic
from pdedsl.estimate.mapping import mappable, with_few_knots, with_maps
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.forward import OutOfWork
from pdedsl.estimate.model.heads import choose_knots
from pdedsl.estimate.model.runs import latents_of
from pdedsl.estimate.model.starts import is_movie
from pdedsl.estimate.noise.selection import ENOUGH
from pdedsl.estimate.normal import invert, times
from pdedsl.estimate.optimise.many_starts import has_many_starts
from pdedsl.estimate.optimise.priors import Population
from pdedsl.estimate.optimise.refinement import MISFIT, Detail, Fit, refine

# Second tries go on until this many in a row have mended nothing.
_PATIENCE = 4
# The chance that a signal from the training population is taken to contradict it.
_UNUSUAL = 1e-3
# The work on one signal, about half a minute's, that more modes must stay within.
_MOST_WORK = 3e9
# A start is very rough if it has taken this many times the usual modes.
_ROUGH = 4
# Of windows that leave a pattern.
_HALVINGS = 2


@dataclass(frozen=True)
class Driver:
    """`propose` gives a trained model's heads. With `together`, all signals stay in one fit, as training needs."""

    population: Population | None = None
    propose: Callable[[Experiment], np.ndarray | None] = lambda experiment: None
    together: bool = False

    def run(self, experiment: Experiment) -> tuple[list[Answer], Origin | None]:
        """The answers, and what a declared grid turned out to be."""
        names = [] if self.together or self.population else mappable(experiment)
        # Along several arguments, heads enough for any detail would take far longer than a map does.
        if wide := [name for name in names if len(experiment.knots[name]) > 1]:
            converged = with_few_knots(experiment.without_grid(), wide)
            answers = [self._mapped(converged.select(np.array([row])), wide) for row in range(len(experiment))]
            return answers, "map" if experiment.declares_grid else None
        guess = self.propose(experiment)
        guess = first_guess(experiment, self.population) if guess is None else guess
        guess = None if guess is None else piloted(experiment, guess, self.population)
        answers, origin = self._from(experiment, guess), None
        if any(np.isinf(answer.misfit) for answer in answers) and experiment.comes_down_to_zero and guess is not None:
            # Where 0 is unstable, a start that dips under it by a little noise blows up.
            positive = replace(experiment, keeps_positive=True)
            others = self._from(positive, guess)
            if sum(np.isinf(other.misfit) for other in others) < sum(np.isinf(answer.misfit) for answer in answers):
                experiment, answers = positive, others
        if experiment.declares_grid and (origin := origin_of(answers)) in ("equation", "unknown"):
            converged = experiment.without_grid()
            is_usable = all(answer.is_sound for answer in answers)
            if is_usable and answers[0].fit.windows is None:
                others = self._resolved(converged, converged.heads.off_bounds(heads_of(answers, converged)))
            else:
                others = self._from(converged, heads_of(answers, converged) if is_usable else guess)
            evidence = sum(map(handicap, others, answers))
            if evidence < -DECISIVE - sum(answer.strain for answer in answers):
                origin = "grid"
            else:
                origin = "equation" if evidence > DECISIVE or not is_usable else "unknown"
                pairs = zip(others, answers, strict=True)
                experiment = converged
                answers = [new._replace(on_grid=old if origin == "unknown" else None) for new, old in pairs]
        if self.population:
            return self._without_population(experiment, answers), origin
        answers = self._second_tries(experiment, answers, has_searched=guess is None)
        answers = self._with_offsets(experiment, answers)
        return [self._in_more_detail(answer, names) for answer in answers], origin

    def _mapped(self, experiment: Experiment, names: list[str]) -> Answer:
        """For one signal."""
        guess = first_guess(experiment)
        guess = search(experiment, None, None, thorough=False).best if guess is None else guess
        return self._resolved(
            *with_maps(experiment, names, experiment.heads.off_bounds(guess[:, : len(experiment.heads)]))
        )[0]

    def _in_more_detail(self, answer: Answer, names: list[str]) -> Answer:
        """With maps, where modes or knots ran out before the fit came down to the noise."""
        fit, is_alone = answer.fit, not self._is_joint(answer.fit.experiment) or len(answer.fit.experiment) == 1
        if fit.maps or fit.windows is not None or not is_alone:
            return answer
        if answer.is_sound:
            is_wanted = bool(names) and _may_hide_detail(answer)
        else:
            is_wanted = bool(names) or fit.is_at_finest(answer.row) or self._prefers_maps(fit)[answer.row]
        if not is_wanted:
            return answer
        alone = fit.experiment.select(np.array([answer.row]))
        if not names and (alone.family.steady or alone.parts or alone.keeps_positive or np.isinf(answer.misfit)):
            return answer
        (other,) = self._resolved(*with_maps(replace(alone, has_maps=True), names, answer.heads[None]))
        # A map can take up some of any noise that is correlated, so it must explain that away.
        is_better = not answer.is_sound or (other.is_sound and not _may_hide_detail(other))
        return other if is_better and handicap(answer, other) < 0 else answer

    def _prefers_maps(self, fit: Fit) -> np.ndarray:
        """For each signal: whether a movie's fitted start leaves a pattern. A map costs less than more modes would."""
        experiment, starts = fit.experiment, fit.posterior.forward.latents.starts
        is_alone = not (self.together or self.population or (self._is_joint(experiment) and len(experiment) > 1))
        return fit.has_pattern & (is_alone and is_movie(experiment) and any(start.is_of_modes for _, start in starts))

    def _is_joint(self, experiment: Experiment) -> bool:
        return self.together or bool(experiment.heads.shared.any())

    def _from(self, experiment: Experiment, guess: np.ndarray | None) -> list[Answer]:
        if guess is None:
            return self._in_windows(experiment, None) or self._searched(experiment, None, thorough=False)
        return self._in_windows(experiment, guess) or self._resolved(experiment, experiment.heads.off_bounds(guess))

    def _in_windows(self, experiment: Experiment, guess: np.ndarray | None) -> list[Answer] | None:
        """If it is one chaotic signal."""
        windows = None if self.together or len(experiment) > 1 else split_if_chaotic(experiment, guess)
        found: list[Answer] = []
        while windows and not (found and found[-1].is_sound):
            begins = experiment.data.times[windows.firsts]
            starts = np.repeat(experiment.heads.off_bounds(windows.guess), len(begins), axis=0)
            found += answers_of(replace(Driver()._resolved(windows.as_signals, starts)[0].fit, windows=begins))
            windows = windows.shorter(found[-1].heads[None]) if len(found) < _HALVINGS + 1 else None
        # Short windows would hide an error of the equation, so they count only if they leave none.
        return [found[-1] if found[-1].is_sound else found[0]] if found else None

    def _resolved(self, experiment: Experiment, guess: np.ndarray) -> list[Answer]:
        """Doubles the modes of latent functions for as long as their number matters."""
        answers = answers_of(fit := refine(experiment, guess, self.population, Detail()))
        return self._richer(fit, answers, np.ones(len(answers), bool))

    def _richer(self, fit: Fit, answers: list[Answer], may_grow: np.ndarray, work: float = 0) -> list[Answer]:
        is_wanted = may_grow & (fit.wants_more[:, 1] | (fit.wants_more[:, 0] & ~self._prefers_maps(fit)))
        experiment, is_joint = fit.experiment, self._is_joint(fit.experiment)
        rows = np.flatnonzero(np.full(len(answers), is_wanted.mean() > 0.25) if is_joint else is_wanted)
        if not len(rows) or experiment.mapped:
            return answers
        detail = Detail(*(np.array(fit.detail) * (1 + fit.wants_more[rows].any(axis=0))).tolist())
        subset = experiment.select(rows)
        if detail.functions > 1:
            subset = _with_own_knots(subset, detail.functions)
        # A Jacobian takes a solve for each unknown.
        spent = fit.posterior.forward.work / len(experiment)
        if (
            work + spent * (1 + latents_of(subset, detail.latents).count / max(1, fit.optimum.unknowns.shape[1]))
            > _MOST_WORK
        ):
            return answers
        try:
            guess = heads_of([answers[row] for row in rows], subset)
            richer = refine(subset, guess, self.population, detail, (_MOST_WORK - work - spent) * len(rows))
        except OutOfWork:
            return answers
        others = answers_of(richer)
        gains = np.array([-handicap(answers[row], other) for row, other in zip(rows, others, strict=True)])
        gains = np.full(len(rows), gains.sum()) if is_joint else gains
        # Modes that the data cannot see gain nothing, but their variance belongs in the intervals.
        goes_on = richer.is_sound & (gains > -DECISIVE) & _constants_differ(fit, rows, richer)
        strain = np.array([other.strain for other in others])
        goes_on |= gains > DECISIVE + (strain.sum() if is_joint else strain)
        others = self._richer(richer, others, goes_on, work + spent)
        # What the usual modes leave out of many starts biases a shared constant long before the fit shows it.
        if fit.detail == Detail() and richer.is_sound.all() and has_many_starts(fit.posterior, fit.optimum):
            return others
        for row, other, gain in zip(rows, others, gains, strict=True):
            answers[row] = other if gain > -DECISIVE else answers[row]
        return answers

    def _searched(self, experiment: Experiment, hints: np.ndarray | None, thorough: bool) -> list[Answer]:
        minima = search(experiment, self.population, hints, thorough)
        answers = self._refined_minima(experiment, minima)
        # What passed for noise in a hasty search may not be. Where some signals are sound, second tries see to that.
        if not minima.is_hasty or any(answer.is_sound for answer in answers):
            return answers
        others = self._searched(experiment, None, thorough=True)
        if self._is_joint(experiment):
            return others if sum(map(handicap, answers, others)) < 0 else answers
        return [new if handicap(old, new) < 0 else old for old, new in zip(answers, others, strict=True)]

    def _refined_minima(self, experiment: Experiment, minima: Minima) -> list[Answer]:
        found = [[answer] for answer in self._resolved(experiment, minima.best)]
        for rows, unknowns in () if self.together and not experiment.heads.shared.any() else minima.rivals:
            for row, answer in zip(rows, self._resolved(experiment.select(rows), unknowns), strict=True):
                found[row].append(answer)
        if len(found[0]) > 1 and self._is_joint(experiment):
            return _ranked([list(candidate) for candidate in zip(*found, strict=True)])
        return [own[0] if len(own) == 1 else _ranked([[answer] for answer in own])[0] for own in found]

    def _with_offsets(self, experiment: Experiment, answers: list[Answer]) -> list[Answer]:
        """Between few sensors a very rough start can mimic offsets. Free offsets win if they need no such start, and
        rule out its constants.
        """
        if self._is_joint(experiment) or experiment.sensor_offsets or len(experiment.data.points) < ENOUGH:
            return answers
        rows = np.flatnonzero([answer.is_sound and _has_rough_unseen_start(answer) for answer in answers])
        if not len(rows):
            return answers
        levelled, before = replace(experiment.select(rows), sensor_offsets=True), [answers[row] for row in rows]
        guess = first_guess(levelled)
        guess = search(levelled, None, None, False).best if guess is None else levelled.heads.off_bounds(guess)
        try:
            fit = refine(levelled, guess, None, Detail(), _MOST_WORK / 10 * len(rows))
        except OutOfWork:
            return answers
        places, tolerance = list(levelled.heads.constants.values()), 1 + len(experiment.frame) ** -0.5
        gaps = (fit.optimum.unknowns[:, places] - heads_of(before, levelled)[:, places]) ** 2
        is_as_good = fit.is_sound & (fit.misfit < tolerance * np.array([answer.misfit for answer in before]))
        is_as_good &= (gaps > 2 * DECISIVE * fit.optimum.variances[:, places]).any(axis=1)
        others = self._richer(fit, answers_of(fit), is_as_good)
        for k in np.flatnonzero(is_as_good):
            answers[rows[k]] = others[k]
        return answers

    def _without_population(self, experiment: Experiment, answers: list[Answer]) -> list[Answer]:
        """Signals that contradict the population, or that fit poorly under it, are fitted as if untrained."""
        is_unusual = np.zeros(len(answers), bool)
        for fit, (numbers, rows) in by_fit(answers).items():
            if fit.windows is None:
                is_unusual[numbers] = ~fit.is_sound[rows] | _contradicts_population(fit, rows)
        if len(rows := np.flatnonzero(is_unusual)):
            subset = _with_own_knots(experiment.select(rows))
            guess, untrained = first_guess(subset), Driver()
            others = untrained._second_tries(subset, untrained._from(subset, guess), has_searched=guess is None)
            for row, other in zip(rows, others, strict=True):
                answers[row] = other
        return answers

    def _second_tries(self, experiment: Experiment, answers: list[Answer], has_searched: bool) -> list[Answer]:
        """A poor fit may be a wrong minimum. Signals of one family are mostly alike, so the good ones give hints."""
        poor = [number for number, answer in enumerate(answers) if not answer.is_sound]
        if not poor or not len(experiment.heads) or (self.together and not experiment.heads.shared.any()):
            return answers
        good = [answer for answer in answers if answer.is_sound][:100]
        hints = np.median(heads_of(good, experiment), axis=0, keepdims=True) if good else None
        is_unique = experiment.system.is_local and is_linear(experiment.system, tuple(experiment.heads.layout.slices))
        is_trusted = hints is None if has_searched else is_unique

        def is_doubtful(answer: Answer) -> bool:
            fit = answer.fit
            return not (is_trusted and fit.is_settled[answer.rows].all() and fit.pattern[answer.rows].max() < MISFIT)

        poor = [number for number in poor if is_doubtful(answers[number])]
        if self._is_joint(experiment) and len(experiment) > 1:
            others = self._searched(experiment, hints, has_searched) if 4 * len(poor) >= len(answers) else answers
            return others if others is not answers and sum(map(handicap, answers, others)) < 0 else answers
        failures, is_thorough = 0, has_searched or not experiment.system.is_local
        for number in poor:
            alone, before = experiment.select(np.array([number])), answers[number]
            guess = first_guess(alone) if len(experiment) > 1 else None
            (other,) = (guess is not None and self._in_windows(alone, guess)) or self._searched(
                alone, hints, is_thorough
            )
            answers[number] = other if handicap(before, other) < 0 else before
            failures = 0 if answers[number].misfit < 0.8 * before.misfit else failures + 1
            if failures == _PATIENCE:
                break
        return answers


def _with_own_knots(experiment: Experiment, detail: float = 1) -> Experiment:
    """Chosen anew for its data. A function that is fixed keeps the knots of its weights."""
    kept = {name: knots for name, knots in experiment.knots.items() if name in experiment.fixed}
    return replace(experiment, knots=choose_knots(experiment.family, experiment.data, detail) | kept)


def _may_hide_detail(answer: Answer) -> bool:
    """What a function cannot hold looks like noise that lasts, and that sensors share, if enough can show that."""
    kinds = {"both", "smooth", *["time"] * (len(answer.fit.experiment.data.points) < ENOUGH)}
    noises = answer.fit.posterior.noises
    return any(row == answer.row and kinds & noise.model.kinds for (row, _), noise in noises.items())


def _has_rough_unseen_start(answer: Answer) -> bool:
    """Whether it has taken many modes, and the data determine more of them than there are sensors."""
    fit = answer.fit
    determined = sum(fit.determined[answer.row, part].sum() for part, _ in fit.posterior.forward.latents.starts)
    return fit.windows is None and fit.detail.latents >= _ROUGH and determined > len(fit.experiment.data.points)


def _constants_differ(fit: Fit, rows: np.ndarray, other: Fit) -> np.ndarray:
    """For each of the other's rows: whether some constant's value or error has changed by a quarter of that error."""
    old, new = (list(entry.experiment.heads.constants.values()) for entry in (fit, other))
    errors, before = np.sqrt(other.optimum.variances[:, new]), np.sqrt(fit.optimum.variances[rows][:, old])
    moved = abs(other.optimum.unknowns[:, new] - fit.optimum.unknowns[rows][:, old])
    return other.posterior.prior.sharing.any((np.maximum(moved, abs(errors - before)) > errors / 4).any(axis=1))


def _ranked(candidates: list[list[Answer]]) -> list[Answer]:
    """The best of several fits of the same signals, with those that tie as its rivals."""
    best = min(
        candidates, key=lambda other: 0.0 if other is candidates[0] else sum(map(handicap, candidates[0], other))
    )
    margin = DECISIVE + sum(answer.strain for answer in best)
    ties = [other for other in candidates if other is not best and sum(map(handicap, best, other)) < margin]
    return [answer._replace(rivals=tuple(other[k] for other in ties)) for k, answer in enumerate(best)]


def _contradicts_population(fit: Fit, rows: np.ndarray) -> np.ndarray:
    population, (matrix, gradient) = fit.posterior.prior.population, fit.equations_of_heads(rows)
    assert population is not None
    gap = fit.optimum.unknowns[rows, : len(population.mean)] - population.mean
    tension = np.einsum("si,si->s", gap, gap @ population.precision)
    pull = np.einsum("si,si->s", gradient, times(invert(matrix + 1e-3 * population.precision), gradient))
    return np.asarray(tension + pull > special.chdtri(len(population.mean), _UNUSUAL))
