"""Rough solves of a few signals, which show where the grid must be fine and what values the scheme must suit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pdedsl.data.observations import mesh_points
from pdedsl.language.calculus import Jet
from pdedsl.lowering.spectral import spectral_form
from pdedsl.lowering.stability import linearise
from pdedsl.lowering.transport import with_floor
from pdedsl.solve.choice import Chooser
from pdedsl.solve.solution import Resolution
from pdedsl.solve.space.adaptation import Adaptation
from pdedsl.solve.space.grid import Grid, Sampling
from pdedsl.solve.space.spots import Spot, Spots, find_spots
from pdedsl.solve.survey import Snapshots, Survey
from pdedsl.solve.time.job import OK

# Starts on a grid, as (signal, real state, *grid), for the chosen signals.
Starts = Callable[[Grid, np.ndarray], np.ndarray]

SURVEYED_SIGNALS = 4
_TOLERANCE = 1e-2
# By number of axes: how many times each of three spacings gives.
_SNAPSHOTS = {1: 16, 2: 8, 3: 4}


@dataclass(frozen=True)
class Pilot(Chooser):
    def spots(self, parameters: np.ndarray, times: np.ndarray, layer: float = 0.0) -> dict[Spots, np.ndarray]:
        formulas = (*self.system.formulas, *self.start_formulas)
        return find_spots(formulas, self.system.axes, self.layout, parameters, times, layer)

    def outline(self, parameters: np.ndarray, sampling: Sampling, with_layers: bool = False) -> Survey:
        """From the formulas of the first signal alone.

        `with_layers` expects a thin one at each jump, and at each end that holds a condition.
        """
        if self.grid_is_declared:
            return Survey()
        (spots,) = self.spots(parameters[:1], sampling.times)
        if with_layers and len(spots) == 1 and len(sampling.times) > 1:
            # A layer grows with the root of the time.
            (axis,), since = self.system.axes, sampling.times[1:] - sampling.times[0]
            length = (axis.ends[1] - axis.ends[0]) * (since[0] / since[-1]) ** 0.5 / 10
            (spots,) = self.spots(parameters[:1], sampling.times, length)
            ends = {axis.end(c.side) for c in self.system.conditions if c.kind in ("stated", "measured")}
            spots = ((*spots[0], *(Spot(end, length) for end in sorted(ends) if np.isfinite(end))),)
        return Survey(spots, self._adaptation(spots, sampling).from_formulas())

    def survey(
        self,
        parameters: np.ndarray,
        starts: Starts,
        sampling: Sampling,
        most_steps: int,
        spots: Spots | None = None,
        counts: tuple[int, ...] = (),
    ) -> Survey:
        """For signals that have the same spots."""
        if self.grid_is_declared and (self.takes_euler_steps or spectral_form(self.system) or not self._is_nonlinear):
            return Survey()
        spots = next(iter(self.spots(parameters[:1], sampling.times))) if spots is None else spots
        adaptation, reached = self._adaptation(spots, sampling), list[Snapshots]()
        axes, is_low_order = self.system.axes, self.system.highest_order <= 2
        may_have_layers = is_low_order and any(not axis.periodic for axis in axes)
        may_change_scheme = is_low_order and (self.steepens if spectral_form(self.system) else self._is_nonlinear)
        is_needed = may_have_layers or may_change_scheme or any(a.is_unbounded for a in axes)
        if sampling.times[-1] == sampling.times[0] or not (is_needed or (is_low_order and any(spots))):
            return Survey(spots, adaptation.from_formulas())
        which, times = np.arange(min(SURVEYED_SIGNALS, len(parameters))), self._times(sampling.times)

        tried = list[Resolution]()

        def look(grid: Grid, lines: list[np.ndarray]) -> np.ndarray | None:
            so_far = Survey(spots, replace(adaptation.from_formulas(), gradings=grid.gradings))
            start, read = starts(grid, which), Sampling(times, mesh_points(lines))
            for resolution in self.rough_choices(grid.counts, parameters[which], start, times, _TOLERANCE, so_far):
                patience = self.patience(times) // (10 if resolution.is_banded else 1)
                found = self.solver(resolution).run(
                    parameters[which], start, read, most_steps=min(most_steps, patience)
                )
                tried.append(resolution)
                if len(good := np.flatnonzero(found.status == OK)):
                    values = found.values[good].reshape(len(good), -1, len(times), *map(len, lines)).swapaxes(1, 2)
                    values = values[:, 1:].reshape(-1, *values.shape[2:])
                    nodes = [
                        slice(1, -1) if len(line) > n else slice(None)
                        for line, n in zip(lines, grid.counts, strict=True)
                    ]
                    own = np.repeat(parameters[good], len(times) - 1, axis=0)
                    reached.append(
                        Snapshots(
                            with_floor(self.system, resolution.floor),
                            self.layout,
                            grid,
                            own,
                            values[:, : len(self.system.parts), *nodes],
                            times,
                        )
                    )
                    # The error is judged on the fields. A wave's rate is rough wherever its input has a corner.
                    return values[:, self.system.field_parts]
            return None

        adapted = adaptation.from_solves(look, counts)
        is_fragile = any(resolution.fallback for resolution in tried)
        return Survey(spots, adapted, reached[-1] if reached and self._is_nonlinear else None, is_fragile)

    @property
    def _is_nonlinear(self) -> bool:
        """Whether speeds or diffusivities depend on the state."""
        return any(any(coupling.orders) and coupling.value.has(Jet) for coupling in linearise(self.system))

    def _adaptation(self, spots: Spots, sampling: Sampling) -> Adaptation:
        # A graded grid is of order 2, so it must save more where an even one would be of higher order.
        gain = 64 if spectral_form(self.system) else 8 if self.is_smooth() else 4
        # Along several axes the steps are explicit, and pay for the smallest cell.
        gain *= len(self.system.axes)
        if self.scheme in ("exponential", "ftcs") or self.takes_euler_steps:
            gain = 10**12
        diffuses = any(c.row == c.column and sum(c.orders) == 2 for c in linearise(self.system))
        return Adaptation(self.system.axes, spots, sampling.points, gain, self.system.highest_order == 2, diffuses)

    def _times(self, frames: np.ndarray) -> np.ndarray:
        """Some of the frames, and times between them, so that no place that a front passes is missed."""
        count, since = _SNAPSHOTS[len(self.system.axes)], frames[1:] - frames[0]
        chosen = frames[np.linspace(0, len(frames) - 1, count).astype(int)]
        between = frames[0] + np.append(
            since[-1] * np.arange(1, count + 1) / count, np.geomspace(since[0], since[-1], count)
        )
        times = np.union1d(chosen, between.clip(max=frames[-1]))
        return times[np.append(True, np.diff(times) > 1e-3 * (times[1:] - times[0]))]
