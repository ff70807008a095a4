"""Solves a system on one grid: signals side by side in lanes, blocks of them on threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from pdedsl.codegen.kernels import compile_kernels
from pdedsl.codegen.numba_source import NumbaSource, numba_source
from pdedsl.errors import InputError
from pdedsl.language import limits
from pdedsl.language.calculus import Jet
from pdedsl.lowering.poles import with_positive
from pdedsl.lowering.scheme import as_supplies, discretise, storage_scheme
from pdedsl.lowering.spectral import spectral_form
from pdedsl.lowering.system import System
from pdedsl.lowering.transport import with_floor
from pdedsl.solve.backends.constrained import ConstrainedBlock
from pdedsl.solve.backends.devices import CPU, Placement
from pdedsl.solve.backends.kernel_numbers import kernel_numbers
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.backends.strips import StripBlock
from pdedsl.solve.backends.threads import crew, for_each, interruptible, thread_count
from pdedsl.solve.backends.waves import exponential_workspace
from pdedsl.solve.backends.wide import WideBlock
from pdedsl.solve.parameters import Layout
from pdedsl.solve.solution import ALONE, Group, Resolution, Solution
from pdedsl.solve.space.grid import Grid, Sampling
from pdedsl.solve.space.sparsity import Band, find_band
from pdedsl.solve.stiffness import Frozen
from pdedsl.solve.time import band, bdf, border, chebyshev, rosenbrock, runge_kutta
from pdedsl.solve.time.block import Block
from pdedsl.solve.time.euler_steps import march_stably
from pdedsl.solve.time.events import Calendar, frames_per_step
from pdedsl.solve.time.job import CHANGES, OK, VALUES, Job
from pdedsl.solve.time.march import Control, evaluate_rates, march_adaptive, march_euler
from pdedsl.solve.time.tape import blank_tape

# At the edge of stability an explicit step can suit a signal and still ruin its differences. They are a millionth of
# its size and must be somewhat more accurate, since a sensor may see only a small part of them.
_MAGNIFY = {"explicit": 4e6, "chebyshev": 4e6}
# From this many nodes on, a signal fills the vectors alone; and from this many, FTCS works on it in tiles.
_WIDE, _TILED = 4096, 32_768
# A Chebyshev stage on fewer nodes does not repay a thread.
_STRIP = 100_000
# The steppers whose length stability may limit, and for how many steps a rejection is taken as a sign of that.
_DAMPED_STEPS = {"explicit": 40, "exponential": 40}
_WANTED = np.zeros(1, np.int8)
# Nodes along each axis that interpolate a spectral solution, by number of axes.
_SPECTRAL_WIDTH = {1: 12, 2: 8, 3: 6}


class FiniteSolver:
    def __init__(
        self,
        system: System,
        layout: Layout,
        resolution: Resolution,
        calendar: Calendar,
        rough: frozenset[str] = frozenset(),
        placement: Placement = CPU,
    ) -> None:
        self.system, self.layout, self.resolution, self.placement = system, layout, resolution, placement
        self.rough = rough
        self.calendar, self.grid = calendar, Grid(system.axes, resolution.counts, resolution.gradings)
        system = with_positive(system, resolution.positive)
        self.spectral = spectral_form(system) if resolution.stepper == "exponential" else None
        stepped = with_floor(as_supplies(system) if resolution.stepper == "bdf" else system, resolution.floor)
        discretised = partial(
            discretise, stepped, resolution.accuracy, resolution.upwind, rough, graded=self.grid.graded
        )
        self.scheme = self.spectral.scheme if self.spectral else discretised()
        if resolution.stepper == "ftcs" and self.grid.size >= _TILED and len(system.axes) > 1:
            # With spare ghosts every row begins a cache line, so that no vector straddles two.
            spare, odd = divmod(-(resolution.counts[-1] + 2 * self.scheme.ghosts[-1]) % 8, 2)
            if spare and not odd and resolution.counts[-1] >= self.scheme.fewest_nodes(len(system.axes) - 1) + spare:
                self.scheme = discretised(spare)
        for k, (axis, count) in enumerate(zip(system.axes, resolution.counts, strict=True)):
            if count < self.scheme.fewest_nodes(k):
                raise InputError(f"{axis.name} has {count} nodes, but its stencils need {self.scheme.fewest_nodes(k)}")
        padded = [count + 2 * ghosts for count, ghosts in zip(resolution.counts, self.scheme.ghosts, strict=True)]
        shape = (len(system.parts), *padded)
        require_memory(12 * math.prod(shape), f"a grid of {self.grid.size:,} nodes")
        inside = (slice(None), *(slice(ghosts, -ghosts or None) for ghosts in self.scheme.ghosts))
        self.inner = np.arange(math.prod(shape)).reshape(shape)[inside].ravel()
        live = np.zeros(shape, bool)
        live[inside] = True
        for closure in self.scheme.closures:
            for name in closure.pinned:
                np.moveaxis(live[inside][system.parts.index(name)], closure.axis, 0)[-closure.side] = False
        live[len(live) - len(system.readings) :] = False
        self.inner_live = live[inside]
        self.live = live.reshape(len(live), -1)
        # Work arrays that no thread is using, by number of lanes and whether the kernels are wide.
        self._spare: dict[tuple[int, bool], list[tuple[Any, ...]]] = {}
        self._probed: tuple[Sampling, tuple[np.ndarray, ...]] | None = None

    @cached_property
    def band(self) -> Band:
        return find_band(self.scheme, self.grid.volumes, self.inner, self.live)

    def run(
        self,
        parameters: np.ndarray,
        start: np.ndarray,
        sampling: Sampling,
        grouping: Group = ALONE,
        most_steps: int = limits.STEPS,
    ) -> Solution:
        """`start` is (signal, real state, *grid). The values are those of the system's `recorded` arrays."""
        signals, recording, group = len(start), grouping.recording, grouping.size * (grouping.size > 1)
        rows, each = (
            (signals, 1) if recording == VALUES else (signals // group, group - 1 if recording == CHANGES else 1)
        )
        shape = (rows, len(self.system.recorded), each * sampling.size)
        require_memory(math.prod(shape), f"{signals:,} signals of {sampling.size:,} samples")
        probed = self._probed
        if probed is None or probed[0] is not sampling:
            probed = self._probed = (sampling, self._interpolation(sampling))
        if self.system.is_constrained:
            # A steady state's start is a mere guess. Exact zeros beside round boundary values can be a singular one.
            start = start + 1e-7 * np.reshape(
                [s.algebraic for s in self.scheme.system.states], (-1, *[1] * len(self.grid.axes))
            )
        flat = _plain(start).reshape(signals, -1)
        values, status, steps = np.empty(shape), np.zeros(signals, np.int8), np.zeros(signals, np.int64)
        last, times = np.empty_like(flat), np.array(sampling.times, float)
        schedule = self.calendar.schedule(parameters, times, group or 1)
        most_steps += 50 * schedule.most

        def solve(abandoned: np.ndarray) -> None:
            nodes, weight, row_nodes, row_weight = probed[1]
            places = (self.inner, times, sampling.rows[1], sampling.stops, nodes, weight, row_nodes, row_weight)
            job = Job(
                _at_least_one_column(parameters),
                flat,
                last,
                *places,
                recording,
                grouping.factors,
                values,
                status,
                steps,
                abandoned,
                *schedule,
                blank_tape(),
            )
            if self.resolution.stepper == "ftcs":
                march = partial(self._march_euler, job, group)
                march_stably(job, group, self.resolution.step, most_steps, partial(self._stable_step, times), march)
            else:
                self._march_adaptive(job, group, most_steps)

        interruptible(solve)
        values[(status != OK).reshape(rows, -1).any(axis=1)] = np.nan
        return Solution(values, status, steps, last.reshape(start.shape))

    def _interpolation(self, sampling: Sampling) -> tuple[np.ndarray, ...]:
        """The nodes and weights of a `Job`, and those of its rows."""
        # Beside a front, any curve through more than two nodes would overshoot.
        width = 2 if self.resolution.upwind else self.scheme.accuracy + 2
        width = _SPECTRAL_WIDTH[len(self.grid.axes)] if self.spectral else width
        found = self.grid.by_rows(sampling, self.scheme.ghosts, width) if self.placement == CPU else None
        index, *others = found or (
            *self.grid.interpolation(sampling.rows[0], self.scheme.ghosts, width),
            np.zeros((0, 0), np.int64),
            np.zeros((0, 0)),
        )
        return index.astype(np.uint64), *others

    def rates(self, parameters: np.ndarray, frames: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(signal, variant, frame, real state, *grid), from (signal, variant, parameter) and (signal, frame, ...)."""
        signals, lanes = parameters.shape[:2]
        flat = _plain(frames).reshape(signals, len(times), -1)
        rates = np.empty((signals, lanes, *flat.shape[1:]))
        block, states = self._block(self._source(), lanes), self._states(lanes, 2)
        evaluate_rates(
            "", block, _at_least_one_column(parameters), flat, np.array(times, float), self.inner, states, rates
        )
        rates[..., ~self.live.ravel()[self.inner]] = 0
        return rates.reshape(signals, lanes, *frames.shape[1:])

    def _source(self, euler: bool = False, wide: bool = False) -> NumbaSource:
        return numba_source(self.scheme, euler, wide, sampled=self.layout.sampled)

    def _block(self, source: NumbaSource, lanes: int, abandoned: np.ndarray = _WANTED, spare: int = 0) -> Block:
        """With room for `spare` more numbers after the parameters."""
        fixed = _aligned(lanes * (source.rows * self.grid.counts[-1] + source.volumes * self.live.shape[1]))
        grid = kernel_numbers(self.scheme, source, self.layout, self.grid, lanes)
        parameters, each = np.zeros((lanes + math.ceil(spare / grid[1]), int(grid[1]))), (len(self.live), lanes)
        row = np.zeros(lanes * self.live.shape[1] // (self.grid.counts[0] + 2 * self.scheme.ghosts[0]))
        scratch = (np.zeros(each), np.zeros((4, *each)), np.zeros((4, lanes)))
        zeros = self._states(lanes, 1)[0]
        recorded = np.zeros(len(self.system.recorded) * self.live.shape[1] * lanes if self.system.outputs else 0)
        kernels = compile_kernels(source.text)
        return Block(kernels, grid, fixed, parameters, zeros, self.live, *scratch, abandoned, recorded, row)

    def _states(self, lanes: int, count: int) -> np.ndarray:
        return _aligned(count * self.live.size * lanes).reshape(count, -1)

    def _is_wide(self, group: int) -> bool:
        counts = self.grid.counts
        is_large = self.live.size >= _WIDE and len(counts) > 1 and counts[0] >= 4 * self.scheme.fewest_nodes(0)
        return (
            is_large
            and self.system.is_local
            and not (group or self.system.is_constrained)
            and not self.spectral
            and not self.resolution.is_banded
        )

    def _blocks(self, signals: np.ndarray, group: int, source: NumbaSource) -> np.ndarray:
        """(block, lane) of signal numbers. Small grids get enough lanes to fill vectors and still fit in cache."""
        if group:
            return signals.reshape(-1, group)
        if self.system.is_constrained and not self.spectral:
            return signals[:, None]
        is_small = self.resolution.is_banded or (self.live.size <= 64 and not source.volumes)
        lanes = min(16 if is_small else 8 if self.live.size < _WIDE else 1, math.ceil(len(signals) / thread_count()))
        return np.pad(signals, (0, -len(signals) % lanes), mode="edge").reshape(-1, lanes)

    def _shares(self, job: Job, blocks: np.ndarray) -> list[np.ndarray]:
        """Runs of blocks: several for each thread, so that they finish together."""
        is_small = len(job.start) * job.start.shape[1] * len(job.times) < 20_000 or thread_count() == 1
        return np.array_split(blocks, 1 if is_small else min(len(blocks), 8 * thread_count()))

    def _workspace(self, block: Block, lanes: int, states: Callable[[int], Any]) -> Any:
        """The stepper's arrays."""
        size, stepper = self.live.size * lanes, self.resolution.stepper
        if self.spectral:
            require_memory(60 * size * thread_count(), "the exponential solver")
            return exponential_workspace(self.spectral, self.grid, lanes)
        if self.resolution.is_banded:
            require_memory(3 * self.band.width * size * thread_count(), "the implicit solver's matrix")
            coupled = [
                self.system.parts.index(r.name) for r in self.system.readings if r.formula.has(Jet) and not r.axes
            ]
            linear = band.workspace(size, lanes, self.band, border.workspace(coupled, size, lanes))
            if stepper == "implicit":
                return rosenbrock.workspace(linear)
            source = numba_source(storage_scheme(self.scheme, self.grid.graded), sampled=self.layout.sampled)
            storage = self._block(source, lanes)._replace(parameters=block.parameters)
            return bdf.workspace(linear, storage, self.resolution.tolerance)
        if stepper == "chebyshev":
            return chebyshev.workspace(states)
        if self.resolution.upwind:
            return runge_kutta.workspace(states, runge_kutta.STRONG_STABILITY, 3.0)
        return runge_kutta.workspace(states, runge_kutta.DORMAND_PRINCE, 5.0)

    def _on_device(self, signals: np.ndarray, group: int, rates: float) -> Iterator[tuple[Any, np.ndarray]] | None:
        """Blocks of tensors with their signals, if the solve goes to a GPU. It evaluates the rate about so often."""
        is_possible = not group and self.resolution.stepper in ("ftcs", "explicit", "chebyshev")
        is_possible &= self.system.is_local and not (
            self.grid.graded or self.layout.sampled or self.system.is_constrained
        )
        device = self.placement.device_for(len(signals) * self.live.size, rates) if is_possible else None
        if device is None:
            return None
        from pdedsl.solve.backends.gpu import TensorBlock

        parts = np.array_split(signals, min(len(signals), math.ceil(len(signals) * self.live.size / 2**24)))
        return (
            (TensorBlock(self.scheme, self.layout, self.inner_live, len(part), device), part[None]) for part in parts
        )

    @property
    def _frames_per_step(self) -> int:
        return frames_per_step(self.system) if self.resolution.stepper == "implicit" else 1

    def _march(self, work: Callable[[Job, np.ndarray], None], job: Job, blocks: np.ndarray) -> None:
        for_each(partial(work, job), self._shares(job, blocks))

    def _march_adaptive(self, job: Job, group: int, most_steps: int) -> None:
        resolution, signals = self.resolution, np.arange(len(job.start))
        magnify = _MAGNIFY.get(resolution.stepper, 1.0) if group and not resolution.upwind else 1.0
        # A method with a past stays stable only if its steps grow gently.
        growth, constrained = 2.0 if resolution.stepper == "bdf" else 5.0, self.system.is_constrained
        may_stall = resolution.stepper == "bdf" and any(state.balance for state in self.system.states)
        is_timed, damped_steps = not self.system.autonomous, _DAMPED_STEPS.get(resolution.stepper, 0)
        control = Control(
            resolution.tolerance,
            float(resolution.step),
            growth,
            most_steps,
            constrained,
            may_stall,
            magnify,
            is_timed,
            damped_steps,
            self._frames_per_step,
        )
        if on_device := self._on_device(signals, group, 30 * len(job.times)):
            for block, part in on_device:
                workspace = self._workspace(block, part.size, block.states)
                march_adaptive.function(block, job, part, control, workspace, block.states(3))
            return
        source = self._source(wide=self._is_wide(group))
        blocks = self._blocks(signals, group, source)
        lanes, spare = blocks.shape[1], self._spare.setdefault((blocks.shape[1], self._is_wide(group)), [])

        def work(job: Job, share: np.ndarray) -> None:
            try:
                arrays = spare.pop()
            except IndexError:
                block, states = self._block(source, lanes), partial(self._states, lanes)
                arrays = (block, self._workspace(block, lanes, states), states(3))
            block, workspace, three = arrays[0]._replace(abandoned=job.abandoned), *arrays[1:]
            if constrained and resolution.stepper == "explicit":
                stages = ConstrainedBlock(block, self.scheme, self.grid, self.inner_live, resolution.tolerance)
                march_adaptive.function(stages, job, share, control._replace(has_constraints=False), workspace, three)
            elif resolution.stepper == "chebyshev" and self._is_wide(group) and self.live.size >= 2 * _STRIP:
                threads = min(thread_count(), self.live.size // _STRIP)
                with crew(threads) as side_by_side:
                    strips = StripBlock(block, self.grid.counts[0], self.scheme.ghosts[0], threads, side_by_side)
                    march_adaptive.function(strips, job, share, control, workspace, three)
            else:
                march_adaptive(resolution.stepper, block, job, share, control, workspace, three)
            spare.append(arrays)

        self._march(work, job, blocks)

    def _stable_step(self, times: np.ndarray, states: np.ndarray, parameters: np.ndarray, pooled: bool) -> np.ndarray:
        shaped = states.reshape(len(states), -1, *self.grid.counts)
        frozen = Frozen.at(self.system, self.layout, self.grid, parameters, shaped, times, pooled)
        return frozen.euler_step(self.grid.spacings, float(times[-1] - times[0]) or 1.0)

    def _march_euler(self, job: Job, group: int, signals: np.ndarray, step: float) -> None:
        if on_device := self._on_device(signals, group, (job.times[-1] - job.times[0]) / step):
            for block, part in on_device:
                march_euler.function(block, job, part, step, block.states(2))
            return
        is_wide = self._is_wide(group)
        source = self._source(euler=True, wide=is_wide)
        blocks = self._blocks(signals, group, source)

        def work(job: Job, share: np.ndarray) -> None:
            lanes = share.shape[1]
            block, states = (
                self._block(source, lanes, job.abandoned),
                _apart(self.live.size * lanes, int(self.inner[0]) * lanes),
            )
            if is_wide and self.live.size >= _TILED and not len(job.tape.states):
                march_euler.function(WideBlock(block, self.scheme, self.grid.counts[0]), job, share, step, states)
            else:
                march_euler("", block, job, share, step, states)

        self._march(work, job, blocks)


def _aligned(size: int, first: int = 0) -> np.ndarray:
    """Zeros whose item `first` begins a cache line."""
    spare = np.zeros(size + 8)
    return spare[(-spare.ctypes.data // 8 - first) % 8 :][:size]


def _apart(size: int, first: int) -> np.ndarray:
    """Two states that lie half a page apart. A processor stalls where loads and stores agree in their last 12 bits."""
    return _aligned(2 * (size + (256 - size) % 512), first).reshape(2, -1)


def _at_least_one_column(parameters: np.ndarray) -> np.ndarray:
    return _plain(parameters) if parameters.shape[-1] else np.zeros((*parameters.shape[:-1], 1))


def _plain(array: np.ndarray) -> np.ndarray:
    """The one kind of array that the steppers are compiled for."""
    return np.require(array, float, ["C", "W"])
