"""The times at which steps must end: switches, narrow pulses, and the samples of inputs."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from pdedsl.language.calculus import TIME, Apply, Jet
from pdedsl.lowering.landmarks import landmarks
from pdedsl.lowering.system import System
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.features import SEEDS, distinct_rows, find_features
from pdedsl.solve.time.job import Events

# Places along each axis at which a formula of both time and space is followed.
_PROBES = 5
# The control of the step finds a pulse by itself if it lasts this share of the time range.
_BROAD = 1 / 16
# Beyond so many frames to a step, recording them costs more than the step does.
_MOST_FRAMES = 8


class Schedule(NamedTuple):
    # Where the equations jump, so that a step must not see the other side, and where it need only end.
    jumps: Events
    landings: Events

    @property
    def most(self) -> int:
        """The most that one signal has."""
        return sum(int(np.diff(events.spans).max(initial=0)) for events in self)


class Calendar:
    """Gives schedules, and keeps the last ones: a fit asks for the same again and again."""

    def __init__(self, system: System, layout: Layout, inputs: frozenset[str]) -> None:
        self.system, self.layout = system, layout
        self.marks = landmarks(tuple(system.formulas), TIME, tuple(axis.symbol for axis in system.axes))
        calls = {call for formula in system.formulas for call in formula.atoms(Apply) if call.function in inputs}
        along = [pair for call in calls for pair in zip(call.arguments, layout.knots[call.function], strict=True)]
        samples = [system.direction * knots.places for argument, knots in along if argument.has(TIME)]
        self.samples = np.unique(np.concatenate([np.zeros(0), *samples]))
        names = {symbol.name for formula in self.marks.formulas for symbol in formula.free_symbols}
        self._columns = [part for name, part in layout.slices.items() if name in names]
        self._known: tuple[bytes, list[np.ndarray], list[np.ndarray]] = (b"", [], [])

    def schedule(self, parameters: np.ndarray, times: np.ndarray, group: int = 1) -> Schedule:
        """The first of each `group` of signals decides for all of it."""
        if not self.marks.formulas or times[-1] == times[0]:
            everyone = np.zeros(len(parameters), int)
            return Schedule(_events([np.zeros(0)], everyone), _events([self.samples], everyone))
        rows, like = distinct_rows(self.marks, self.layout, parameters[::group])
        distinct = parameters[::group][rows]
        key = b"".join(array.tobytes() for array in (times[[0, -1]], *(distinct[:, part] for part in self._columns)))
        known = self._known
        if known[0] != key:
            known = self._known = (key, *self._find(distinct, times[0], times[-1]))
        return Schedule(*(_events(lists, np.repeat(like, group)) for lists in known[1:]))

    def _find(self, parameters: np.ndarray, begin: float, end: float) -> tuple[list[np.ndarray], list[np.ndarray]]:
        probes = {axis.name: np.linspace(*axis.ends, _PROBES) for axis in self.system.axes}
        jumps, stops = [], []
        for found in find_features(self.marks, "t", np.linspace(begin, end, SEEDS), self.layout, parameters, probes):
            jumps.append(found.places[found.widths == 0])
            is_narrow = (found.widths > 0) & (found.widths < _BROAD * (end - begin))
            # A pulse may be 0 at its centre, so steps end on its flanks too.
            around = found.places[is_narrow, None] + found.widths[is_narrow, None] * [-1, 0, 1]
            stops.append(np.union1d(around, self.samples) if len(around) else self.samples)
        return jumps, stops


def _events(lists: list[np.ndarray], like: np.ndarray) -> Events:
    if all(times is lists[0] for times in lists):
        lists, like = lists[:1], np.zeros_like(like)
    stops = np.cumsum([0, *map(len, lists)])
    return Events(np.concatenate(lists), np.stack([stops[like], stops[like + 1]], axis=1))


@lru_cache(maxsize=64)
def frames_per_step(system: System) -> int:
    """How many frames an implicit step may span. Its error is estimated at its end alone, where a stiff state follows
    any forcing, so the equations must not change between their jumps.
    """
    tests = {test for formula in system.formulas for test in formula.atoms(sp.Rel)}
    jumps = {test: sp.Dummy() > 0 for test in tests if not test.has(Jet, *(axis.symbol for axis in system.axes))}
    between_jumps = [formula.xreplace(jumps) for formula in system.formulas]
    return 1 if system.is_constrained or any(formula.has(TIME) for formula in between_jumps) else _MOST_FRAMES
