"""A solve that keeps its steps, and its tangent and adjoint on them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pdedsl.codegen.derivative_source import derivative_source
from pdedsl.solve.backends.threads import for_each, interruptible
from pdedsl.solve.choice import Chooser
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.solution import ALONE, Resolution
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.sweeps import chebyshev, exponential, rosenbrock, runge_kutta
from pdedsl.solve.sweeps.linear_parts import LinearParts
from pdedsl.solve.sweeps.sweep import Course, sweep_backward, sweep_forward
from pdedsl.solve.time.block import Block
from pdedsl.solve.time.job import OK, STEP_LIMIT, Job
from pdedsl.solve.time.tape import Tape, blank_tape

# The numbers that the checkpoints of a solve may hold, and so may its stages where those are kept.
_KEPT = 2**25
# Of one block. An implicit step gets one each, memory allowing, as it would otherwise factorise once more.
_CHECKPOINTS = 64
_MOST_STEPS = 10**6


@dataclass(frozen=True)
class _Run:
    """Of one block. `lanes` are those that answer for their signal."""

    job: Job
    signals: np.ndarray
    lanes: np.ndarray


class _Arrays(NamedTuple):
    """What one thread needs to sweep blocks of so many lanes."""

    block: Block
    derivative: Block
    work: Any
    rooms: np.ndarray


class TapedSolver(FiniteSolver):
    """Its blocks note their steps, which end on every frame."""

    _frames_per_step = 1

    @classmethod
    def of(cls, problem: Chooser, resolution: Resolution) -> TapedSolver:
        return cls(problem.system, problem.layout, resolution, problem.calendar, problem.rough)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.runs, self._arrays = list[_Run](), dict[tuple[object, ...], list[_Arrays]]()

    def _blocks(self, signals: np.ndarray, group: int, source: Any) -> np.ndarray:
        return signals[:, None] if self.resolution.is_banded else super()._blocks(signals, group, source)

    def _march(self, work: Callable[[Job, np.ndarray], None], job: Job, blocks: np.ndarray) -> None:
        size = self.live.size * blocks.shape[1]
        room = 2 * max(
            4, min(_KEPT // (2 * size * len(blocks)), _MOST_STEPS if self.resolution.is_banded else _CHECKPOINTS)
        )

        def taped(job: Job, share: np.ndarray) -> None:
            for signals in share:
                tape = blank_tape(_MOST_STEPS, room, size)
                work(job._replace(tape=tape), signals[None])
                if tape.counts[0] == _MOST_STEPS:
                    job.status[signals] = STEP_LIMIT
                tape = tape._replace(steps=tape.steps[: tape.counts[0]].copy())
                self.runs.append(_Run(job._replace(tape=tape), signals, np.unique(signals, return_index=True)[1]))

        super()._march(taped, job, blocks)

    @cached_property
    def swept(self) -> TapedSolver:
        """A change passes from each state of backward differences to the next by a Rosenbrock step."""
        if self.resolution.stepper != "bdf":
            return self
        return TapedSolver(
            self.system, self.layout, replace(self.resolution, stepper="implicit"), self.calendar, self.rough
        )

    @contextmanager
    def arrays(self, lanes: int, adjoint: bool, varied: frozenset[str]) -> Iterator[_Arrays]:
        spare = self._arrays.setdefault((lanes, adjoint, varied), [])
        try:
            arrays = spare.pop()
        except IndexError:
            source, block = (
                derivative_source(self.scheme, adjoint, varied, self.layout.sampled),
                self._block(self._source(), lanes),
            )
            derivative = self._block(source, lanes, spare=block.parameters.size + source.scratch)
            rooms = np.zeros((2, max(len(block.zeros), len(block.recorded))))
            arrays = _Arrays(block, derivative, self._passage(block, lanes, varied), rooms)
        yield arrays
        spare.append(arrays)

    def _passage(self, block: Block, lanes: int, varied: frozenset[str]) -> Any:
        size = len(block.zeros)
        if self.resolution.stepper == "ftcs":
            return runge_kutta.workspace(np.ones((1, 1)), size)
        if self.resolution.stepper == "chebyshev":
            return chebyshev.workspace(size)
        stepper = self._workspace(block, lanes, partial(self._states, lanes))
        if self.spectral:
            jets = len(self.scheme.inputs) * self.grid.size * lanes
            return exponential.workspace(stepper, jets, size, bool(LinearParts(self.spectral, varied).slopes))
        if self.resolution.is_banded:
            return rosenbrock.workspace(stepper)
        return runge_kutta.workspace(stepper.tableau[:-1, :-1].copy(), size)


class Trajectory:
    """Derivatives are by the start (signal, real state, *grid) and the parameters of the names that are `varied`.

    One that `keeps` its stages, as far as memory allows, serves many sweeps faster. A failed signal's are NaN.
    """

    def __init__(
        self, solver: TapedSolver, parameters: np.ndarray, start: np.ndarray, sampling: Sampling,
        varied: frozenset[str], most_steps: int, keeps: bool = False,
    ) -> None:  # fmt: skip
        self.solver, self.varied, self.parameters, self.shape = solver.swept, varied, parameters, start.shape
        self.solution, self.keeps = solver.run(parameters, start, sampling, ALONE, most_steps), keeps
        # FTCS may have taken a signal again, in shorter steps.
        self.runs, is_due = list[_Run](), self.solution.status == OK
        while solver.runs:
            run = solver.runs.pop()
            if len(lanes := run.lanes[is_due[run.signals[run.lanes]]]):
                self.runs.append(replace(run, lanes=lanes))
                is_due[run.signals] = False
        self._kept, self._lock = dict[int, Course](), threading.Lock()

    def tangent(self, start: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """How the values change."""
        found = np.full(self.solution.values.shape, np.nan)

        def work(run: _Run, arrays: _Arrays, sweep: Callable[[np.ndarray, np.ndarray], None]) -> None:
            lanes, change = len(run.signals), np.zeros((self.solver.live.size, len(run.signals)))
            change[self.solver.inner] = start[run.signals].reshape(lanes, -1).T
            arrays.derivative.parameters[lanes : 2 * lanes, : parameters.shape[1]] = parameters[run.signals]
            if parts := self._linear_parts:
                parts.set_changes(arrays.work, self._constants(run), self._constants(run, parameters))
            sweep(values := np.empty((lanes, *found.shape[1:])), change.ravel())
            found[run.signals[run.lanes]] = values[run.lanes]

        self._each(work, adjoint=False)
        return found

    def adjoint(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of the sum of the values times these weights."""
        start, parameters = np.full(self.shape, np.nan), np.full(self.parameters.shape, np.nan)

        def work(run: _Run, arrays: _Arrays, sweep: Callable[[np.ndarray, np.ndarray], None]) -> None:
            lanes, own = len(run.signals), run.signals[run.lanes]
            of_parameters, of_state = (
                arrays.derivative.parameters[lanes : 2 * lanes],
                np.zeros((self.solver.live.size, lanes)),
            )
            of_parameters[:] = 0
            if parts := self._linear_parts:
                arrays.work.symbols[:] = 0
            sweep(weights if len(weights) == lanes == 1 else weights[run.signals], of_state.ravel())
            for name, weight in parts.weights(arrays.work, self._constants(run)).items() if parts else ():
                of_parameters[:, self.solver.layout.slices[name].start] += weight
            start[own] = of_state[self.solver.inner].T[run.lanes].reshape(-1, *self.shape[1:])
            parameters[own] = of_parameters[run.lanes, : self.solver.layout.size]

        weights = np.require(weights, float, ["C", "W"])
        self._each(work, adjoint=True)
        return start, parameters

    @cached_property
    def _linear_parts(self) -> LinearParts | None:
        parts = self.solver.spectral and LinearParts(self.solver.spectral, self.varied)
        return parts if parts and parts.slopes else None

    def _constants(self, run: _Run, parameters: np.ndarray | None = None) -> dict[str, Any]:
        return self.solver.layout.unpack((self.parameters if parameters is None else parameters)[run.signals], 0)

    def _each(self, work: Callable[..., None], adjoint: bool) -> None:
        def of_block(abandoned: np.ndarray, run: _Run) -> None:
            lanes = len(run.signals)
            with self.solver.arrays(lanes, adjoint, self.varied) as arrays:
                for block in arrays[:2]:
                    block.parameters[:lanes] = run.job.parameters[run.signals]
                arrays.work.forget()
                work(run, arrays, partial(self._sweep, run, arrays, adjoint, abandoned))

        interruptible(lambda abandoned: for_each(partial(of_block, abandoned), self.runs))

    def _sweep(
        self, run: _Run, arrays: _Arrays, adjoint: bool, abandoned: np.ndarray, values: np.ndarray, state: np.ndarray
    ) -> None:
        def over(course: Course) -> None:
            job, lanes = run.job._replace(values=values, abandoned=abandoned), np.arange(len(run.signals))
            (sweep_backward if adjoint else sweep_forward)(
                type(arrays.work).__name__, course, arrays.work, *arrays[:2], job, lanes, state, arrays.rooms
            )

        lengths, size = arrays.work.memory(run.job.tape.steps[:, 2]), len(state)
        if not self.keeps or lengths.sum() * len(self.runs) > _KEPT:
            return over(_course(run.job.tape, run.job.times, lengths, size, int(run.job.tape.counts[1])))
        # Threads share the stages once the first sweep has made them.
        with self._lock:
            if id(run) not in self._kept:
                self._kept[id(run)] = _course(run.job.tape, run.job.times, lengths, size, len(lengths))
                return over(self._kept[id(run)])
        over(self._kept[id(run)])


def _course(tape: Tape, times: np.ndarray, lengths: np.ndarray, size: int, steps: int) -> Course:
    """In stretches of so many `steps`, each of which keeps that one of `lengths` numbers."""
    stretches, offsets = np.append(np.arange(0, len(lengths), steps), len(lengths)), np.append(0, np.cumsum(lengths))
    # The steps that settle the steady equations take next to no time, and come before the first frame.
    frames = np.searchsorted(tape.steps[:, 0] + tape.steps[:, 1] / 2, times + 1e-20 * np.ptp(times), "right")
    return Course(tape, stretches, offsets, frames, np.zeros(np.diff(offsets[stretches]).max() + size), np.full(1, -1))
