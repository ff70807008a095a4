"""First guesses where the weak form cannot give one: descents from many starts, side by side, on a rough grid."""

from __future__ import annotations

import copy
import itertools
from dataclasses import dataclass, replace

import numpy as np

from pdedsl import progress
from pdedsl.estimate.guess.weak import is_linear
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import Heads
from pdedsl.estimate.model.runs import latents_of
from pdedsl.estimate.noise.screening import neighbour_correlation
from pdedsl.estimate.normal import Sharing, diagonal
from pdedsl.estimate.optimise.gauss_newton import Optimum, minimise, minimise_from_afar
from pdedsl.estimate.optimise.posterior import Posterior
from pdedsl.estimate.optimise.priors import VAGUE, Population
from pdedsl.estimate.optimise.refinement import forward_model
from pdedsl.language.calculus import plain
from pdedsl.language.readings import names_behind

# What may pass for noise, as shares of the data's spread: from the rough grid's error up.
_NOISE = (3e-3, 0.05)
# The best trials often share one plateau, so some descents begin further down the list.
_FIRST_RANKS, _LATER_RANKS = [0, 1, 4], [2, 9, 14, 21, 30]
# So many trials near the natural sizes come first, and mostly suffice.
_FEW_TRIALS = 16
# How far the trials lie from the natural sizes.
_DECADES = 3
_ITERATIONS = 30
# Data that fix every constant to this share of its value would tell a rough likeness of the answer from it.
_SHARP = 0.01
_MOST_SHARING, _MOST_RIVALS = 4, 2
# A minimum within this of the best chi-squared may tie with it, once both are refined.
_TIE = 25


@dataclass(frozen=True)
class Minima:
    """(signal, unknown) of the best minimum, and the signals and unknowns of distinct ones that may fit as well."""

    best: np.ndarray
    rivals: list[tuple[np.ndarray, np.ndarray]]
    # Whether the search stopped early, at what seemed to leave only noise.
    is_hasty: bool = False


@dataclass(frozen=True)
class _Descent:
    """Where one group of signals ended."""

    unknowns: np.ndarray
    errors: np.ndarray
    # The mean logarithm of a sample's squared residual.
    misfit: float


def search(experiment: Experiment, population: Population | None, hints: np.ndarray | None, thorough: bool) -> Minima:
    """`hints` are heads to try beside the trials. A `thorough` search takes more trials, from more decades."""
    heads = experiment.heads
    if heads.shared.any() and len(experiment) > _MOST_SHARING:
        some = np.linspace(0, len(experiment) - 1, _MOST_SHARING).round().astype(int)
        found = search(experiment.select(some), population, hints, thorough)

        def for_all(unknowns: np.ndarray) -> np.ndarray:
            return np.tile(np.median(unknowns[:, : len(heads)], axis=0), (len(experiment), 1))

        rivals = [(np.arange(len(experiment)), for_all(own)) for _, own in found.rivals]
        return Minima(for_all(found.best), rivals, found.is_hasty)
    progress.stage("searching")
    has_inputs = any(given.arguments for given in experiment.family.givens)
    searcher = _Searcher(replace(experiment, corrects_inputs=False) if has_inputs else experiment, population)
    if any(unknown.guess is not None for unknown in heads.unknowns):
        searcher.descend([(group, searcher.first[rows]) for group, rows in enumerate(searcher.groups)], heads)
    # People mostly write constants so that they are positive, and a descent that changes a sign often strays.
    positive, pending = _as_positive(heads, searcher.offsets), list(range(len(searcher.groups)))
    count = min(64 * 2 ** min(len(heads.unknowns) - 1, 3) * (4 if thorough else 1), 1024)
    if not thorough and hints is None:
        trials = spread_of_values(positive, count, _DECADES)[:_FEW_TRIALS]
        pending = searcher.try_values(pending, trials, positive, [_FIRST_RANKS])
    is_hasty = len(pending) < len(searcher.groups)
    has_one_minimum = is_linear(experiment.system, tuple(heads.layout.slices)) and not thorough
    waves = [_FIRST_RANKS] if has_one_minimum else [_FIRST_RANKS, _LATER_RANKS]
    for bounds in dict.fromkeys([positive.unknowns, heads.unknowns]) if pending else ():
        within = replace(heads, unknowns=bounds)
        trials = spread_of_values(within, count, _DECADES * (2 if thorough else 1))
        trials = trials if hints is None else np.vstack([trials, hints.clip(within.lower, within.upper)])
        pending = searcher.try_values(pending, trials, within, [_FIRST_RANKS + _LATER_RANKS] if thorough else waves)
        if not (pending := [group for group in pending if not searcher.is_settled(group, twice=False)]):
            break
    if thorough and not experiment.family.steady:
        searcher.lengthen(pending, spread_of_values(positive, count, _DECADES), positive)
    # Beside smooth functions, whose priors are only rough here, a descent stops anywhere along a valley.
    if not heads.in_function.any() and all(len(block) == 1 for _, block in searcher.posterior.prior.blocks):
        searcher.follow_valleys(positive)
    searcher.exchange()
    return replace(searcher.minima(), is_hasty=is_hasty)


def spread_of_values(heads: Heads, count: int, decades: float) -> np.ndarray:
    """(trial, output): sizes around the natural ones, of either sign where the bounds allow. Functions are level."""
    from scipy.stats import qmc

    shares = qmc.Sobol(2 * len(heads.unknowns), seed=0).random(count).reshape(count, 2, -1)
    where, sign = (shares[:, k][:, heads.each(range(len(heads.unknowns)))] for k in (0, 1))
    # Half of the trials stay near the natural sizes, and mostly positive.
    near = (np.arange(count) < count // 2)[:, None]
    size = heads.size * 10 ** (np.where(near, 1 / 3, 1) * decades * (2 * where - 1))
    negative = (heads.upper <= 0) | ((heads.lower < 0) & (sign < np.where(near, 0.25, 0.5)))
    values = np.where(negative, np.minimum(heads.upper, 0) - size, np.maximum(heads.lower, 0) + size)
    with np.errstate(invalid="ignore"):
        evenly = heads.lower + where * (heads.upper - heads.lower)
    # A share between 0 and 1 is as likely a half as it is of its natural size.
    is_even = (heads.lower >= 0) & np.isfinite(evenly) & (sign < 0.5)
    values = np.where(is_even | (values < heads.lower) | (values > heads.upper), np.nan_to_num(evenly), values)
    return np.vstack([heads.typical, values[1:].clip(heads.lower, heads.upper)])


def _as_positive(heads: Heads, offsets: set[str]) -> Heads:
    signed = {u.name for u in heads.unknowns if u.lower < 0 < u.upper and not u.arguments} - offsets
    return replace(heads, unknowns=tuple(replace(u, lower=0.0) if u.name in signed else u for u in heads.unknowns))


def _of_instruments(experiment: Experiment) -> tuple[list[int], set[str]]:
    """The places of the constants that only scale or shift what is measured, and the names of those that shift it."""
    family, constants = experiment.family, experiment.heads.constants
    formulas = [entry.formula for entry in family.quantities if entry.name in experiment.data.values]
    solved = names_behind(family, ())
    places, offsets = [], set()
    for name in (name for name in constants if name not in solved):
        slopes = [formula.diff(plain(name)) for formula in formulas if formula.has(plain(name))]
        if slopes and not any(slope.has(plain(name)) for slope in slopes):
            places.append(constants[name])
            offsets |= {name} if all(slope.is_number for slope in slopes) else set()
    return places, offsets


class _Searcher:
    """Signals that share an unknown form one group, and otherwise each is its own."""

    def __init__(self, experiment: Experiment, population: Population | None) -> None:
        latents, self.heads = latents_of(experiment), experiment.heads
        self.posterior = posterior = Posterior(forward_model(latents), population)
        self.first = latents.around(np.tile(self.heads.typical, (len(experiment), 1)))
        self.groups = posterior.signals.reshape(-1, posterior.prior.sharing.members)
        self.linear, self.offsets = _of_instruments(experiment)
        if self.linear:
            # With those go the starts that are one number, which are mostly amplitudes.
            self.linear += sorted({part.start for part, b in latents.blocks if len(b) == 1 and not b.is_held})
        self.found: list[list[_Descent]] = [[] for _ in self.groups]
        posterior.variance = (np.clip(experiment.noise / experiment.spread, *_NOISE) * experiment.spread) ** 2
        posterior.forward.use_rough_grid(self.first, posterior.signals)
        posterior.on_new_grids(posterior.signals)

    def _misfits(self, squares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each group in `rows`."""
        counts = self.posterior.counts[rows].clip(1e-9)
        logs = counts * np.log(squares / counts + self.posterior.variance[rows] / 100)
        sums = [array.reshape(-1, self.groups.shape[1] * counts.shape[1]).sum(axis=1) for array in (logs, counts)]
        return np.nan_to_num(sums[0] / sums[1], nan=np.inf, posinf=np.inf)

    def try_values(self, groups: list[int], trials: np.ndarray, within: Heads, waves: list[list[int]]) -> list[int]:
        """Descends from the trials of each wave's ranks, and gives the groups that are still not settled."""
        ranked = {group: self.ranked(group, trials, within) for group in groups}
        for ranks in waves:
            self.descend([(group, ranked[group][rank]) for group in groups for rank in ranks], within)
            self.cross_zero(groups, within)
            groups = [group for group in groups if not self.is_settled(group, twice=ranks is _FIRST_RANKS)]
        return groups

    def lengthen(self, groups: list[int], trials: np.ndarray, within: Heads) -> None:
        """Descends on ever longer beginnings of the record. Over many periods, only a value that is nearly right fits
        better than a level line does; over one, a rough one will do.
        """
        experiment, whole, starts = self.posterior.experiment, self.posterior, None
        for share in (1 / 8, 1 / 4, 1 / 2) if groups else ():
            early, weight = copy.copy(self), whole.weight.copy()
            for row, own in enumerate(weight):
                own *= experiment.frame <= np.quantile(experiment.frame[whole.weight[row].any(axis=0)], share)
            early.posterior, early.found = whole.copies(whole.signals), [[] for _ in self.groups]
            early.posterior.reweigh(whole.signals, weight, {})
            if early.posterior.counts.sum(axis=1).min() < 2 * len(within):
                continue
            if starts is None:
                ranked = {group: early.ranked(group, trials, within) for group in groups}
                starts = [(group, ranked[group][rank]) for group in groups for rank in _FIRST_RANKS + _LATER_RANKS]
            early.descend(starts, within)
            starts = [(group, descent.unknowns) for group in groups for descent in early.found[group]]
        self.descend(starts or [], within)

    def ranked(self, group: int, trials: np.ndarray, within: Heads) -> np.ndarray:
        """(trial, member, unknown), best first."""
        starts = np.tile(self.first[self.groups[group]], (len(trials), 1, 1))
        starts[:, :, : len(self.heads)] = trials[:, None]
        misfits = []
        for some in np.array_split(starts, max(1, len(trials) // 32)):
            rows = np.tile(self.groups[group], len(some))
            if self.linear:
                some[:] = self._calibrated(some.reshape(len(rows), -1), rows, within).reshape(some.shape)
            misfits.append(self._misfits(self.posterior.squares(some.reshape(len(rows), -1), rows), rows))
        # Where the data cannot tell, the natural sizes come first.
        return starts[np.concatenate(misfits).round(3).argsort(kind="stable")]

    @np.errstate(all="ignore")
    def _calibrated(self, unknowns: np.ndarray, rows: np.ndarray, within: Heads) -> np.ndarray:
        """With the gains and offsets that suit each trial best. Left to chance, they would decide which ranks first."""
        posterior, places, signals = self.posterior, self.linear, self.posterior.signals[rows]
        sizes, base = posterior.forward.sizes(unknowns, signals), posterior.forward.predict(unknowns, signals)
        moves = np.eye(unknowns.shape[1])[places, None] * sizes
        slopes = np.stack([posterior.forward.predict(unknowns + move, signals) - base for move in moves], axis=2)
        normal = posterior.equations(posterior.target[rows] - base, slopes, rows)
        matrix, gradient = map(np.nan_to_num, normal.weighed(posterior.variance[rows]))
        # A trial that barely moves must not get a boundless gain.
        diagonal(matrix)[:] += 1 / VAGUE**2
        shared, moved = posterior.prior.sharing.shared[places], unknowns.copy()
        sharing = Sharing(shared, self.groups.shape[1] if shared.any() else 1)
        moved[:, places] += sizes[:, places] * sharing.step(matrix, gradient)
        return within.clipped(np.where(np.isfinite(moved), moved, unknowns))

    def descend(self, starts: list[tuple[int, np.ndarray]], within: Heads, held: np.ndarray | None = None) -> None:
        """The unknowns that are `held` stay for the first few steps."""
        if not starts:
            return
        rows, unknowns = np.concatenate([self.groups[group] for group, _ in starts]), np.vstack([s for _, s in starts])
        posterior, everyone = self.posterior.copies(rows), np.arange(len(rows))
        prior = posterior.prior = replace(posterior.prior, heads=within)
        prior.bend_moderately(unknowns, everyone, by_factors=True)
        optimum = Optimum.at(posterior, unknowns)
        if held is not None:
            minimise(posterior, optimum, everyone, 4, held, negligible=1.0)
        minimise_from_afar(posterior, optimum, _ITERATIONS)
        variance = np.fmax(optimum.normal.squares / posterior.counts.clip(1), posterior.least_variance)
        matrix = optimum.normal.weighed(variance + 1e-300)[0] + prior.equations(optimum.unknowns, everyone)[0]
        diagonal(matrix)[:, : len(within)] += (VAGUE**2 * within.magnitudes(optimum.unknowns)) ** -2.0
        errors = np.sqrt(diagonal(prior.sharing.solve(matrix, np.zeros(unknowns.shape))[1]).clip(0))
        ends, errors = (array.reshape(len(starts), -1, unknowns.shape[1]) for array in (optimum.unknowns, errors))
        for k, misfit in enumerate(self._misfits(optimum.normal.squares, rows).tolist()):
            self.found[starts[k][0]].append(_Descent(ends[k], errors[k], misfit))
        for descents in self.found:
            descents.sort(key=lambda descent: descent.misfit)

    def cross_zero(self, groups: list[int], within: Heads) -> None:
        """The best descents go on if they were kept positive and have come down to 0, as a negative offset does."""
        is_barred, count = within.lower > self.heads.lower, len(within)
        starts = [
            (group, descent.unknowns)
            for group in groups
            for descent in self.found[group][:2]
            if (is_barred & (descent.unknowns[:, :count] < descent.errors[:, :count]).any(axis=0)).any()
        ]
        self.descend(starts, self.heads)

    def is_settled(self, group: int, twice: bool) -> bool:
        """A minimum that leaves only noise and the rough grid's error will not be bettered.

        At first it must also have been found `twice`.
        """
        rows, (best, second, *_) = self.groups[group], self.found[group]
        posterior, squares = self.posterior, self.posterior.variance[rows] * self.posterior.counts[rows]
        if np.isfinite(best.misfit) and second.misfit < best.misfit + 1 and not self._differ(best, second):
            error = posterior.forward.grid_error(best.unknowns, rows, posterior.predictions(best.unknowns, rows))
            squares = squares + np.nan_to_num(posterior.squares_of(error, rows))
        noise = self._misfits(1.3**2 * squares, rows)[0]
        return bool(best.misfit < noise and (not twice or (second.misfit < noise and not self._differ(best, second))))

    def _differ(self, best: _Descent, other: _Descent) -> bool:
        places = list(self.heads.constants.values())
        gap, size = abs(other.unknowns - best.unknowns)[:, places], abs(best.unknowns[:, places])
        return bool(((gap > 4 * best.errors[:, places]) & (gap > 0.05 * size)).any())

    def exchange(self) -> None:
        """From each best minimum with two constants of a like size swapped, as a chain's rates of reaction may be.

        Those two are held while the rest adapt, so that a poor start or amplitude cannot drive them off.
        """
        heads, starts, held = self.heads, [], []
        pairs = {
            pair: np.ptp(np.log10(heads.size[list(pair)]))
            for pair in itertools.combinations(heads.constants.values(), 2)
        }
        alike = [
            pair
            for pair in sorted(pairs, key=pairs.__getitem__)
            if pairs[pair] < 1 and np.ptp(1 * heads.shared[list(pair)]) == 0
        ]
        for (group, rows), pair in itertools.product(enumerate(self.groups), alike[: len(_LATER_RANKS)]):
            best, start = self.found[group][0].unknowns, self.first[rows]
            start[:, : len(heads)] = best[:, : len(heads)]
            start[:, pair] = best[:, pair[::-1]]
            starts.append((group, heads.clipped(start)))
            held += [np.isin(np.arange(start.shape[1]), pair)] * len(rows)
        self.descend(starts, heads, np.array(held))

    def follow_valleys(self, within: Heads) -> None:
        """From each best minimum, with its least certain constant a decade up and down, at first held or not.

        Two processes that can take each other's part, as a sensor's lag and a diffusion time do, have a second minimum
        there. A constant that seems undetermined may be on a plateau, and goes farther.
        """
        starts, held = [], []
        for group, (best, *_) in enumerate(self.found):
            places = np.array(list(self.heads.constants.values()), int)
            places = places[(best.unknowns[:, places] > 0).all(axis=0)]
            if len(places) < 2 or not np.isfinite(best.misfit):
                continue
            shares = (best.errors[:, places] / best.unknowns[:, places]).max(axis=0)
            is_moved = np.arange(best.unknowns.shape[1]) == places[shares.argmax()]
            reach = 0 if shares.max() < _SHARP else 1 if shares.max() < 1 else 3
            for decades, way, is_held in itertools.product(range(1, reach + 1), (-1, 1), (False, True)):
                starts.append((group, self.heads.clipped(best.unknowns * 10.0 ** (way * decades * is_moved))))
                held += [is_moved & is_held] * len(best.unknowns)
        self.descend(starts, within, np.array(held))

    def _independent_samples(self, rows: np.ndarray, best: _Descent) -> float:
        """How many the samples are worth, as neighbours whose noise is alike tell two minima apart as one."""
        posterior, arrangement = self.posterior, self.posterior.experiment.arrangement
        residuals = (posterior.target[rows] - posterior.predictions(best.unknowns, rows)) * posterior.weight[rows]
        placed = arrangement.place(np.nan_to_num(residuals).reshape(-1, residuals.shape[2]))
        correlation = neighbour_correlation(placed, arrangement.axes)[0].clip(0, 1)
        counts = posterior.counts[rows].ravel()
        return float(max(counts @ ((1 - correlation) / (1 + correlation)), min(_TIE, counts.sum()), 1))

    def minima(self) -> Minima:
        rivals = []
        for rows, (best, *others) in zip(self.groups, self.found, strict=True):
            # The rough grid and the fixed priors may each favour a minimum by far more than chance would.
            others = [other for other in others if self._differ(best, other)]
            margin, distinct = 0.1 + _TIE / self._independent_samples(rows, best) if others else 0.0, [best]
            for other in (other for other in others if other.misfit < best.misfit + margin):
                if all(self._differ(known, other) for known in distinct):
                    distinct.append(other)
            rivals += [(rows, other.unknowns) for other in distinct[1 : 1 + _MOST_RIVALS]]
        return Minima(np.vstack([descents[0].unknowns for descents in self.found]), rivals)
