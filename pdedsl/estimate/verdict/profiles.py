"""The ends of each constant's interval: linearised, or where the profile of the posterior puts them."""

from __future__ import annotations

import numpy as np

from pdedsl import progress
from pdedsl.estimate.normal import diagonal
from pdedsl.estimate.optimise.gauss_newton import Optimum, cost, minimise
from pdedsl.estimate.optimise.nearby import rise
from pdedsl.estimate.optimise.posterior import Posterior
from pdedsl.estimate.optimise.refinement import Fit, forward_model, tolerance_for
from pdedsl.estimate.verdict.uncertainty import Uncertainty

# Within this share of a constant's size, a model is as good as linear in it.
_LINEAR = 0.1
# How far an end may be off for one secant step to mend it, and how close a profile comes.
_MENDABLE, _CLOSE = 0.25, 0.1
_PROBES = 8
# A misfit of this many times the data's spread.
_RUN_AWAY = 100
# Each probe of a shared constant solves all of the signals, which are enough to make it narrow beyond this number.
_MOST_SHARING = 16


def interval_ends(fit: Fit, rows: np.ndarray, uncertainty: Uncertainty, is_wanted: np.ndarray) -> np.ndarray:
    """(row, output, side): the distance from each value to that end, infinite where the data give none.

    Constants that are `is_wanted` (row, output) are checked.
    """
    heads, members = fit.experiment.heads, fit.posterior.prior.sharing.members
    values, widths = fit.optimum.unknowns[rows], uncertainty.quantile[:, None] * uncertainty.errors[:, : len(heads)]
    ends = np.stack([widths, widths], axis=-1)
    size = np.where(
        heads.is_scale, abs(values[:, : len(heads)]), fit.posterior.forward.sizes(values, rows)[:, : len(heads)]
    )
    is_wanted = is_wanted & ~heads.in_function & (widths > _LINEAR * size)
    # Maps follow only as far as their span is straight, so a profile would rise too fast.
    is_wanted &= not fit.maps
    if members > 1:
        is_wanted = is_wanted.all(axis=0, keepdims=True) & heads.shared & (members <= _MOST_SHARING)
    group, place, side = np.nonzero(is_wanted[..., None] & np.ones(2, bool))
    if len(group):
        progress.stage("profiling the intervals")
        walk = _Walk(fit, rows, uncertainty, group, place, side)
        ends[walk.members, place[:, None], side[:, None]] = walk.ends()[:, None]
    # Beside a bound the likelihood falls steeply, as its peak may lie beyond; that is no gain in precision.
    is_near_bound = (
        np.minimum(values[:, : len(heads)] - heads.lower, heads.upper - values[:, : len(heads)]) < widths / 4
    )
    ends = np.where(is_near_bound[..., None], np.maximum(ends, widths[..., None]), ends)
    is_divisor = heads.is_divisor & ~heads.in_function
    ends[:, is_divisor] = _from_reciprocal(ends[:, is_divisor], values[:, np.flatnonzero(is_divisor), None] * [-1, 1])
    return ends


@np.errstate(all="ignore")
def _from_reciprocal(distance: np.ndarray, outward: np.ndarray) -> np.ndarray:
    """A divisor's interval is found in its reciprocal. `outward` is its value, negated on the side towards 0."""
    return np.where(distance >= np.where(outward > 0, outward, np.inf), np.inf, distance / (1 - distance / outward))


class _Walk:
    """Each walk moves one constant of one group of signals to one side, with the other unknowns following."""

    def __init__(
        self,
        fit: Fit,
        rows: np.ndarray,
        uncertainty: Uncertainty,
        group: np.ndarray,
        place: np.ndarray,
        side: np.ndarray,
    ) -> None:
        self.fit, self.place, self.way = fit, place, 2 * side - 1
        heads, count = fit.experiment.heads, fit.posterior.prior.sharing.members
        # (walk, member)
        self.members = group[:, None] * count + np.arange(count)
        self.rows, first = rows[self.members], self.members[:, 0]
        self.best = fit.optimum.unknowns[self.rows]
        self.width = uncertainty.quantile[first] * uncertainty.errors[first, place]
        variance = diagonal(uncertainty.laplace)[first, place]
        # The rise in chi-squared at which an interval ends, raised by all that widens it.
        self.limit = self.width**2 / variance
        self.slopes = uncertainty.laplace[self.members, place[:, None]] / variance[:, None, None]
        self.value = self.best[np.arange(len(place)), 0, place]
        bound, self.is_reciprocal = np.where(side, heads.upper[place], heads.lower[place]), heads.is_divisor[place]
        with np.errstate(all="ignore"):
            is_beyond = (bound * self.value <= 0) & (self.way * self.value < 0)
            inverse = np.where(is_beyond, np.inf, abs(self.value - self.value**2 / bound))
        self.room = np.where(self.is_reciprocal, inverse, abs(bound - self.value))
        self.held = np.broadcast_to((np.arange(self.best.shape[2]) == place[:, None])[:, None], self.best.shape)

    def _moved(self, walks: np.ndarray, points: np.ndarray, by: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """(walk * member, unknown). Other outputs that keep their sign follow by factors, so that they do."""
        heads, step = self.fit.experiment.heads, self.slopes[walks] * (self.way[walks] * by)[:, None, None]
        # What is in proportion to a divisor shrinks with it, and never passes 0.
        is_factor = heads.is_scale | (self.is_reciprocal[walks, None, None] & ~heads.in_function)
        follows = np.pad(is_factor, ((0, 0), (0, 0), (0, points.shape[2] - len(heads))))
        follows = follows & (step * points < 0)
        # An exponent's prefactors follow it by factors, both ways.
        is_prefactor = heads.is_exponent[self.place[walks], None, None] & ~heads.is_exponent & ~heads.in_function
        follows[..., : len(heads)] |= is_prefactor & (points[..., : len(heads)] != 0)
        follows &= ~self.held[walks]
        step[follows] = points[follows] * np.expm1((step[follows] / points[follows]).clip(max=100))
        points, way, value = points + step, self.way[walks], self.value[walks]
        distance = np.where(self.is_reciprocal[walks], _from_reciprocal(distance, way * value), distance)
        points[np.arange(len(walks)), :, self.place[walks]] = (value + way * distance)[:, None]
        return heads.clipped(points.reshape(-1, points.shape[2]))

    def _ratios(self, walks: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """1 at the end of an interval, and linear in the distance where the model is. A failed solve is beyond it."""
        return np.sqrt(np.nan_to_num(rises[:: self.members.shape[1]] / self.limit[walks], nan=9.0, posinf=9.0).clip(0))

    def ends(self) -> np.ndarray:
        walks, distance = np.arange(len(self.place)), np.minimum(self.width, 0.9 * self.room)
        points, held = self._moved(walks, self.best, distance, distance), self.held.reshape(-1, self.best.shape[2])
        rises, _, gains = rise(self.fit, self.rows.ravel(), points, held)
        ratios = self._ratios(walks, rises)
        with np.errstate(all="ignore"):
            ends = distance / ratios
        is_at_bound = self.room < 1e-2 * self.width
        # Off a bent valley the rise is a small difference of large numbers, and may seem right by chance.
        is_straight = self._ratios(walks, gains) < 1 / _CLOSE
        is_off = ~(is_straight & (abs(self.width / ends.clip(1e-300) - 1) < _MENDABLE)) & ~is_at_bound
        if is_off.any():
            ends[is_off] = self._profiled(walks[is_off], distance[is_off])
        return np.where(is_at_bound, self.width, ends)

    def _settled(self, walks: np.ndarray, posterior: Posterior, optimum: Optimum) -> np.ndarray:
        """The ratios, once the other unknowns have followed."""
        fit, rows = self.fit, self.rows[walks].ravel()
        held, everyone = self.held[walks].reshape(len(rows), -1), np.arange(len(rows))
        minimise(posterior, optimum, everyone, 8, held, negligible=_CLOSE * float(np.median(self.limit[walks])))
        least = cost(posterior, fit.optimum.unknowns[rows], fit.optimum.normal.squares[rows], everyone)
        return self._ratios(walks, cost(posterior, optimum.unknowns, optimum.normal.squares, everyone) - least)

    def _is_grid_to_blame(
        self, walks: np.ndarray, posterior: Posterior, optimum: Optimum, ratios: np.ndarray
    ) -> np.ndarray:
        """For each walk: whether the grid, which was chosen at the best values, errs enough here to pass for an end."""
        is_far = self.fit.experiment.heads.are_unlike(self.best[walks, 0], optimum.unknowns[:: self.members.shape[1]])
        is_far &= (ratios > 1 - 2 * _CLOSE) & ~optimum.failed[:: self.members.shape[1]]
        # A solution that runs away from the data does so on any grid.
        spread = self.fit.experiment.spread[posterior.signals]
        has_run_away = optimum.normal.squares > (_RUN_AWAY * spread) ** 2 * (posterior.weight**2).sum(axis=2)
        is_far &= ~has_run_away.reshape(len(walks), -1).any(axis=1)
        if len(rows := np.flatnonzero(np.repeat(is_far, self.members.shape[1]))):
            points = optimum.unknowns[rows]
            errors = posterior.forward.grid_error(points, posterior.signals[rows], posterior.predictions(points, rows))
            squares = (posterior.squares_of(errors, rows) / posterior.variance[rows]).sum(axis=1)
            is_far[is_far] = squares.reshape(is_far.sum(), -1).sum(axis=1) > _CLOSE * self.limit[walks[is_far]]
        return is_far

    def _on_own_grid(self, walk: int, points: np.ndarray) -> tuple[float, np.ndarray]:
        rows, posterior = self.rows[walk], self.fit.posterior.copies(self.rows[walk])
        posterior.forward = forward_model(posterior.forward.latents)
        posterior.forward.use_grid_for(points, rows, tolerance_for(self.fit.posterior, rows) / 2, True)
        optimum = Optimum.at(posterior, points)
        return float(self._settled(np.array([walk]), posterior, optimum)[0]), optimum.unknowns

    def _profiled(self, walks: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """By the secant method, between the farthest point inside and the nearest one outside."""
        fit, size = self.fit, self.best.shape[2]
        inside, outside, points = np.zeros((2, len(walks))), np.full((2, len(walks)), np.inf), self.best[walks]
        ends, going = np.full(len(walks), np.inf), np.arange(len(walks))
        for _ in range(_PROBES):
            own, rows = walks[going], self.rows[walks[going]].ravel()
            posterior, everyone = fit.posterior.copies(rows), np.arange(len(rows))
            optimum = Optimum.at(
                posterior, self._moved(own, points[going], distance[going] - inside[0, going], distance[going])
            )
            ratios = self._settled(own, posterior, optimum)
            for k in np.flatnonzero(self._is_grid_to_blame(own, posterior, optimum, ratios)):
                members = everyone.reshape(len(own), -1)[k]
                ratios[k], optimum.unknowns[members] = self._on_own_grid(own[k], optimum.unknowns[members])
            is_inside, before = ratios < 1, inside[:, going]
            points[going[is_inside]] = optimum.unknowns.reshape(len(own), -1, size)[is_inside]
            for known, chosen in ((inside, is_inside), (outside, ~is_inside)):
                known[:, going[chosen]] = distance[going[chosen]], ratios[chosen]
            (near, low), is_closed = inside[:, going], np.isfinite(outside[0, going])
            other, high = np.where(is_closed, outside[:, going], before)
            with np.errstate(all="ignore"):
                secant = near + (1 - low) * (other - near) / (high - low)
            ends[going[is_closed]] = secant[is_closed]
            farthest = np.minimum(4 * near, near + 0.9 * (self.room[own] - near))
            onward = np.where(secant > near, np.minimum(near + 1.2 * (secant - near), farthest), farthest)
            # Towards a wall the secant would creep.
            least = np.where(high > 1 / _CLOSE, 0.5, 0.15)
            between = near + ((secant - near) / (other - near + 1e-300)).clip(least, 0.85) * (other - near)
            distance[going] = np.where(is_closed, between, onward)
            is_close = abs(ratios - 1) < _CLOSE
            is_close &= is_closed | ((near < secant) & (secant < 1.3 * near))
            ends[going[is_close]] = secant[is_close]
            is_open = ~is_closed & (self.room[own] - near < 1e-3 * self.room[own])
            if not len(going := going[~is_close & ~is_open]):
                break
        return ends
