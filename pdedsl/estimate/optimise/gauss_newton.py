"""Levenberg-Marquardt for many rows side by side, within bounds. The objective stays as it is meanwhile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pdedsl import progress
from pdedsl.estimate.normal import Normal, Sharing, diagonal, times
from pdedsl.estimate.optimise.priors import Prior

# A step that would lower chi-squared by less than this moves no unknown by more than a fifth of its error.
NEGLIGIBLE = 0.04
# Constants that trade off exactly would otherwise drift along that line on the Jacobian's rounding.
_DRAG = 1e-9
_BOX_TURNS = _DAMPINGS = 12
_STAGES = 5
# So many failed steps that hardly move the heads are the Jacobian's fault, and not that of a curved model.
_LETDOWNS, _HARDLY = 3, 1.01


class Objective(Protocol):
    """Chi-squared of the data plus the prior's cost. Arrays are (row, channel)."""

    prior: Prior
    variance: np.ndarray
    counts: np.ndarray
    # A deviation that the user stated, or NaN.
    stated: np.ndarray
    # The least variance that the model's own error allows.
    least_variance: np.ndarray
    # The degrees of freedom that are fitted besides the unknowns.
    absorbed: np.ndarray
    # In multiples of an output's magnitude, or in powers of e.
    longest_step: float

    @property
    def resolution(self) -> np.ndarray:
        """A change of the squares that is lost in the error of the solver or of the equation."""

    def squares(self, unknowns: np.ndarray, rows: np.ndarray) -> np.ndarray: ...

    def linearise(self, unknowns: np.ndarray, rows: np.ndarray) -> Normal: ...

    def sharpen(self, rows: np.ndarray) -> np.ndarray:
        """Makes the derivatives more exact, and says for which rows it could."""


@dataclass
class Optimum:
    """The best point so far of each row, and the normal equations there."""

    unknowns: np.ndarray
    normal: Normal
    # (row, channel): samples less the unknowns that they determine.
    freedom: np.ndarray
    # (row, unknown): the posterior's, as of the last choice of priors.
    variances: np.ndarray
    converged: np.ndarray
    # Rows for which the model has given no numbers.
    failed: np.ndarray

    @classmethod
    def at(cls, objective: Objective, guess: np.ndarray) -> Optimum:
        rows, channels = objective.counts.shape
        flags = (np.zeros(rows, bool), np.ones(rows, bool))
        optimum = cls(
            guess.copy(),
            Normal.empty(rows, channels, guess.shape[1]),
            1.0 * objective.counts,
            np.full(guess.shape, np.inf),
            *flags,
        )
        optimum.linearise(objective, np.arange(rows))
        return optimum

    def linearise(self, objective: Objective, rows: np.ndarray) -> np.ndarray:
        """Says for which rows it could. The others keep the equations that they had."""
        new = objective.linearise(self.unknowns[rows], rows)
        good = new.finite()
        self.normal[rows[good]], self.failed[rows[good]] = new[good], False
        return good

    def usable(self, prior: Prior, rows: np.ndarray) -> np.ndarray:
        """Those of the rows in whose group none has failed."""
        return rows[~prior.sharing.any(self.failed[rows])]

    def at_bounds(self, prior: Prior, rows: np.ndarray) -> np.ndarray:
        """(row, unknown): the outputs that lie against a bound, with the data pulling them on."""
        heads, found = prior.heads, np.zeros((len(rows), self.unknowns.shape[1]), bool)
        values, pull = self.unknowns[rows, : len(heads)], self.normal.gradient[rows, :, : len(heads)].sum(axis=1)
        room = np.where(pull > 0, heads.upper - values, values - heads.lower).clip(max=1e100)
        found[:, : len(heads)] = room * diagonal(self.normal.matrix[rows]).sum(axis=1)[:, : len(heads)] < abs(pull)
        return found & ~prior.is_logged[rows] & (~prior.sharing.shared | (prior.sharing.members == 1))


def take_misfit_as_noise(objective: Objective, optimum: Optimum, least: np.ndarray) -> None:
    """Under a smaller variance, a function would bend to any shape to make up for a poor guess."""
    objective.variance = np.fmax(optimum.normal.squares / objective.counts.clip(1), least)


def cost(objective: Objective, unknowns: np.ndarray, squares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Minus twice the logarithm of the posterior of each row's group; infinite where the model gave no numbers."""
    own = (squares / objective.variance[rows]).sum(axis=1) + objective.prior.cost(unknowns, rows)
    return objective.prior.sharing.total(np.where(np.isfinite(own), own, np.inf))


@np.errstate(invalid="ignore")
def minimise(
    objective: Objective, optimum: Optimum, rows: np.ndarray, iterations: int = 40, held: np.ndarray | None = None,
    negligible: float = NEGLIGIBLE,
) -> np.ndarray:  # fmt: skip
    """Moves these rows of `optimum`, but for the unknowns that are `held`, and gives how much each gained."""
    prior, sharing, count = objective.prior, objective.prior.sharing, len(optimum.unknowns)
    held = np.broadcast_to(prior.held if held is None else held | prior.held, optimum.unknowns.shape)
    active, damping, gained = optimum.usable(prior, rows), np.zeros(count), np.zeros(count)
    last_gain, failed_length, letdowns = np.zeros(count), np.full(count, np.inf), np.zeros(count, int)
    optimum.converged[rows], is_blocked = False, np.zeros(count, bool)
    for iteration in range(iterations):
        if not len(active):
            break
        here, normal, variance = optimum.unknowns[active], optimum.normal[active], objective.variance[active]
        before = cost(objective, here, normal.squares, active)
        for _ in range(_DAMPINGS):
            steps = _Steps(objective, here, normal, active, damping[active])
            step, there = steps.within_limits(np.arange(len(active)), held[active], by_factors=False)
            # A step that is much like the one that just failed is not worth a solve.
            length = steps.length(step)
            if not (is_alike := length > failed_length[active] / 3).any():
                break
            damping[active[is_alike]] *= 5
        predicted = normal.after(step)
        # Gains count in units of the residual that is left, whatever noise level was assumed.
        left = np.maximum(normal.squares / objective.counts[active].clip(1), objective.resolution[active])
        unit = np.divide(variance, left, out=np.zeros_like(left), where=objective.counts[active] > 0).max(axis=1)
        unit = sharing.total(unit) / sharing.members**1.5
        promised = unit * (before - cost(objective, there, predicted.squares, active))
        if len(cut := np.flatnonzero(steps.is_cut(step) & (promised < 1))):
            # A value decades away gains little by one stride, and is still worth going for.
            whole, far = steps.within_limits(cut, held[active[cut]], by_factors=False, longest=np.inf)
            promised[cut] = unit[cut] * (
                before[cut] - cost(objective, far, normal[cut].after(whole).squares, active[cut])
            )
        progress.step(iteration + 1, float(np.sqrt(np.median(left.mean(axis=1)))))
        done = (promised < negligible) & (damping[active] < 1e-2)
        # Such a step is taken unchecked, unless it is long: then it runs along a valley that the data leave flat.
        last = done & ~sharing.any(prior.heads.are_unlike(here, there, 1.1))
        optimum.unknowns[active[last]], optimum.normal[active[last]] = there[last], predicted[last]

        after, trying = np.full(len(active), np.inf), np.flatnonzero(~done)
        if len(trying):
            after[trying] = cost(
                objective, there[trying], objective.squares(there[trying], active[trying]), active[trying]
            )
        if len(trying := np.flatnonzero(~done & steps.is_long(step))):
            other = steps.within_limits(trying, held[active[trying]], by_factors=True)[1]
            there[trying], after[trying] = _lower(objective, active[trying], there[trying], after[trying], other)
        is_short = ~done & ~(unit * (before - after) > promised / 4) & steps.may_go_by_powers(step)
        if len(trying := np.flatnonzero(is_short)):
            other = steps.by_powers(trying, step[trying])
            there[trying], after[trying] = _lower(objective, active[trying], there[trying], after[trying], other)
        better = after < before
        if better.any():
            optimum.unknowns[active[better]] = there[better]
            lost = np.flatnonzero(better)[sharing.any(~optimum.linearise(objective, active[better]))]
            optimum.unknowns[active[lost]], optimum.normal[active[lost]] = here[lost], normal[lost]
            better[lost], is_blocked[active[lost]] = False, True
            gained[active[better]] += (unit * (before - after))[better]
        # A value that runs off to infinity gains ever less, whatever the linearised model promises.
        gain = np.where(better, unit * (before - np.minimum(after, before)), 0)
        done |= better & (gain < np.minimum(negligible, last_gain[active] / 2)) & (damping[active] < 1e-2)
        last_gain[active], failed_length[active] = gain, np.where(better, np.inf, length)
        eased = damping[active] / 10 * (damping[active] > 1e-8)
        damping[active] = np.where(better, eased, np.maximum(5 * damping[active], 1e-6))
        letdowns[active] += ~better & (promised > 1) & ~sharing.any(prior.heads.are_unlike(here, there, _HARDLY))
        misled = active[~better & (letdowns[active] == _LETDOWNS)]
        if len(misled) and len(misled := misled[sharing.any(objective.sharpen(misled))]):
            optimum.linearise(objective, misled)
            damping[misled], failed_length[misled] = 0, np.inf
        # The solver's own error can leave a promised gain out of reach; that matters only if the gain is large.
        stalled = ~done & ~better & (promised < 1)
        optimum.converged[active] = done | ((promised < 1) & ~is_blocked[active])
        active = active[~done & ~stalled & (damping[active] < 1e9)]
    return gained[rows]


def _lower(
    objective: Objective, rows: np.ndarray, points: np.ndarray, costs: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the better of its point and the other one, and its cost."""
    found = cost(objective, others, objective.squares(others, rows), rows)
    return np.where((found < costs)[:, None], others, points), np.minimum(found, costs)


def minimise_from_afar(objective: Objective, optimum: Optimum, iterations: int) -> None:
    """All rows, roughly. Where there are functions, in stages that each take the misfit as noise."""
    noise, stages = objective.variance, _STAGES if objective.prior.functions else 1
    rows = np.arange(len(noise))
    for _ in range(stages):
        if objective.prior.functions:
            take_misfit_as_noise(objective, optimum, noise)
        gained = minimise(objective, optimum, rows, iterations // stages, negligible=1.0)
        if not len(rows := rows[gained > 1]):
            break


class _Steps:
    """The damped Gauss-Newton step from one point."""

    def __init__(
        self, objective: Objective, here: np.ndarray, normal: Normal, rows: np.ndarray, damping: np.ndarray
    ) -> None:
        self.prior, self.here, self.rows, self.longest = objective.prior, here, rows, objective.longest_step
        heads, (matrix, gradient) = self.prior.heads, normal.weighed(objective.variance[rows])
        diagonal(matrix)[...] *= 1 + damping[:, None]
        diagonal(matrix)[:, : len(heads)] *= 1 + _DRAG * ~heads.in_function
        belief = self.prior.equations(here, rows)
        if self.prior.is_adaptive:
            # Far from the optimum a function takes steps as smooth as if the misfit were noise.
            excess = normal.squares / objective.variance[rows] / objective.counts[rows].clip(1)
            belief[0][:] *= (np.maximum(1, excess.min(axis=1)) * (1 + damping))[:, None, None]
        self.matrix, self.gradient = matrix + belief[0], gradient + belief[1]

    @property
    def sizes(self) -> np.ndarray:
        heads = self.prior.heads
        values, is_factor = (
            self.here[:, : len(heads)],
            self.prior.is_logged[self.rows, : len(heads)] | heads.moves_by_factors,
        )
        return np.where(is_factor, abs(values) + 1e-6 * heads.size, heads.magnitudes(values))

    def length(self, step: np.ndarray) -> np.ndarray:
        """Squared, in what the model is not linear in: the heads, and maps."""
        squares = (step[:, : len(self.prior.heads)] ** 2 / self.sizes**2).sum(axis=1)
        squares += sum((step[:, part] ** 2).sum(axis=1) for part, block in self.prior.blocks if block.prior == "span")
        return self.prior.sharing.total(squares)

    def is_cut(self, step: np.ndarray) -> np.ndarray:
        heads = self.prior.heads
        return self.prior.sharing.any(
            (abs(step[:, : len(heads)]) >= 0.99 * self.longest * heads.magnitudes(self.here)).any(axis=1)
        )

    def is_long(self, step: np.ndarray) -> np.ndarray:
        """Whether it would matter to take this step by factors."""
        heads = self.prior.heads
        is_far = abs(step[:, : len(heads)]) > 0.1 * abs(self.here[:, : len(heads)])
        return self.prior.sharing.any((is_far & heads.moves_by_factors).any(axis=1))

    def may_go_by_powers(self, step: np.ndarray) -> np.ndarray:
        """Whether it is long where valleys are long: beside an exponent, or where only a prior tilts them."""
        heads = self.prior.heads
        places = np.flatnonzero((heads.has_prior | heads.is_exponent) & ~heads.in_function)
        return self.prior.sharing.any((abs(step[:, places]) > 0.01 * abs(self.here[:, places])).any(axis=1))

    @np.errstate(all="ignore")
    def by_powers(self, some: np.ndarray, step: np.ndarray) -> np.ndarray:
        """With every constant moved on a log scale, on which the valley of a product or a ratio is straight."""
        heads, there = self.prior.heads, self.here[some] + step
        places = np.flatnonzero(~heads.is_exponent & ~heads.in_function)
        values = self.here[some][:, places]
        powers = np.nan_to_num(step[:, places] / values).clip(-self.longest, self.longest)
        there[:, places] = np.where(values != 0, values * np.exp(powers), there[:, places])
        return heads.clipped(there)

    def within_limits(
        self, some: np.ndarray, held: np.ndarray, by_factors: bool, longest: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The step, and where it leads. With `by_factors`, constants that keep their sign move on a log scale."""
        heads, sharing, count = self.prior.heads, self.prior.sharing, len(self.prior.heads)
        matrix, gradient, values = self.matrix[some], self.gradient[some], self.here[some, :count]
        is_factor = self.prior.is_logged[self.rows[some], :count] | (by_factors & heads.moves_by_factors)
        is_factor &= values != 0
        low, high = np.full(gradient.shape, -np.inf), np.full(gradient.shape, np.inf)
        low[:, :count], high[:, :count] = (
            self._limit(values, bound, is_factor, longest or self.longest) for bound in (heads.lower, heads.upper)
        )
        is_reciprocal = heads.is_divisor & ~heads.in_function & (values != 0)
        if is_reciprocal.any():
            is_factor &= ~is_reciprocal
            limits = self._reciprocal_limits(values, diagonal(matrix)[:, :count], longest or self.longest)
            for ends, limit in zip((low, high), limits, strict=True):
                ends[:, :count][is_reciprocal] = limit[is_reciprocal]
        step = _in_box(sharing, matrix, gradient, low, high, held)
        there = self.here[some] + step
        there[:, :count][is_factor] = values[is_factor] * np.exp(step[:, :count][is_factor] / values[is_factor])
        there[:, :count][is_reciprocal] = values[is_reciprocal] ** 2 / (values - step[:, :count])[is_reciprocal]
        return step, heads.clipped(there)

    @np.errstate(all="ignore")
    def _reciprocal_limits(self, values: np.ndarray, information: np.ndarray, longest: float) -> np.ndarray:
        """A divisor steps in its reciprocal, in which the equation is linear, and so may pass through infinity.

        One that has a bound stops short of that, once its term is too small for the data to see.
        """
        heads = self.prior.heads
        stride = longest * np.maximum(abs(values), values**2 / heads.size)
        low, high = (values - values**2 / bound for bound in (heads.lower, heads.upper))
        low, high = np.where(heads.lower * values > 0, low, -np.inf), np.where(heads.upper * values > 0, high, np.inf)
        outward = 0.9 * values * (values**2 * information > NEGLIGIBLE)
        is_free = np.isinf(heads.lower) & np.isinf(heads.upper)
        low = np.where(is_free, -np.inf, np.where(values < 0, np.maximum(low, outward), low))
        high = np.where(is_free, np.inf, np.where(values > 0, np.minimum(high, outward), high))
        return np.clip([low, high], -stride, stride)

    @np.errstate(all="ignore")
    def _limit(self, values: np.ndarray, bound: np.ndarray, is_factor: np.ndarray, longest: float) -> np.ndarray:
        """How far towards this bound a step may go. A bound is approached before it is reached, and 0 is never."""
        heads, room = self.prior.heads, bound - values
        room = np.where((abs(room) < 1e-3 * heads.size) & (bound != 0), room, 0.9 * room)
        stride = longest * heads.magnitudes(values)
        powers = np.clip(np.log(bound / values), -min(self.longest, 10), min(self.longest, 10))
        return np.where(is_factor, values * powers, room.clip(-stride, stride))


def _in_box(
    sharing: Sharing, matrix: np.ndarray, gradient: np.ndarray, low: np.ndarray, high: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """A step within limits that lowers the quadratic model: unknowns that meet one are held, and the rest go on."""
    step, held, rows = np.zeros(gradient.shape), held.copy(), np.arange(len(gradient))
    for _ in range(_BOX_TURNS):
        now, own, limits = step[rows], matrix[rows], (low[rows], high[rows])
        move = np.nan_to_num(sharing.step(own, gradient[rows] - times(own, now), held[rows]))
        clipped = (now + move).clip(*limits)
        is_crossing = clipped != now + move
        if not (is_limited := sharing.any(is_crossing.any(axis=1))).any():
            step[rows] = clipped
            break
        # Clipping may lead uphill. Stopping at the first limit never does.
        shares = np.divide(clipped - now, move, out=np.ones_like(move), where=is_crossing & (move != 0))
        share = np.repeat(shares.reshape(-1, sharing.members * now.shape[1]).min(axis=1), sharing.members)[:, None]
        stopped = (now + share * move).clip(*limits)
        gains = [
            sharing.total(np.einsum("si,si->s", x, 2 * gradient[rows] - times(own, x))) for x in (clipped, stopped)
        ]
        clips = (gains[0] >= gains[1])[:, None]
        step[rows] = np.where(clips, clipped, stopped)
        held[rows] |= is_crossing & (clips | (shares <= share))
        rows = rows[is_limited]
    return step
