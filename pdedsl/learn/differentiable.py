"""The compiled solver as a torch function, whose gradient is its adjoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from pdedsl.data.observations import mesh_points
from pdedsl.errors import InputError
from pdedsl.language import limits
from pdedsl.language.family import NO_AXIS, Axis, Family
from pdedsl.language.printing import call
from pdedsl.lowering.switches import with_ramps
from pdedsl.lowering.system import lower
from pdedsl.solve.choice import FALLBACKS
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.space.grid import Grid, Sampling
from pdedsl.solve.space.resample import tabulate
from pdedsl.solve.space.splines import Knots
from pdedsl.solve.sweeps.trajectory import TapedSolver, Trajectory
from pdedsl.solve.time.job import OK

Coefficient = float | torch.Tensor | Callable[..., torch.Tensor]

# Between the places at which a function of fields or of time is called, by its number of arguments.
_INTERVALS = {1: 256, 2: 32, 3: 12, 4: 8}
# A function of time alone gets two for each frame, up to this many.
_MOST_INTERVALS = 4096
# The share of its known range by which a field may leave it, and how often that range is widened.
_OVERSHOOT, _WIDENINGS = 0.01, 6
# Signals share the places at which a function is called if each covers this share of their range.
_LEAST_SHARE = 0.25


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, start: torch.Tensor, parameters: torch.Tensor, solve: Callable[..., Trajectory]
    ) -> torch.Tensor:
        ctx.trajectory = solve(parameters.detach().numpy().copy(), start.detach().numpy())
        return torch.from_numpy(ctx.trajectory.solution.values)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *map(torch.from_numpy, ctx.trajectory.adjoint(weights.numpy())), None


class DifferentiableSolver:
    """For a completed, time-dependent family."""

    def __init__(self, family: Family, scheme: str | None, tolerance: float) -> None:
        self.family, self.system, self.scheme, self.tolerance = family, lower(family), scheme, tolerance
        used = {name for own in family.arguments.values() for name in own}
        self._arguments = [name for name in self.system.parts if name in used]
        self._problem = lru_cache(maxsize=4)(self._problem_for)
        self._solver = lru_cache(maxsize=4)(lambda key, resolution: TapedSolver.of(self._problem(*key), resolution))

    def __call__(
        self,
        start: Mapping[str, torch.Tensor],
        times: Sequence[float] | torch.Tensor,
        coefficients: Mapping[str, Coefficient],
    ) -> dict[str, torch.Tensor]:
        """From `start` (signal, *grid) at times[0]. Gives (signal, frame, *grid), and NaN for a signal that blew up."""
        frames = self.system.direction * np.array(times.tolist() if isinstance(times, torch.Tensor) else times, float)
        if frames.ndim != 1 or len(frames) < 2 or not (np.diff(frames) > 0).all() or not np.isfinite(frames).all():
            raise InputError(f"the times must be at least two, and {'rise' if self.system.direction > 0 else 'fall'}")
        states, first = self._states(start), torch.as_tensor(next(iter(start.values())))
        values = self._within_ranges(states, frames, coefficients)
        shaped = values.reshape(*values.shape[:2], len(frames), *states.shape[2:])
        shaped = shaped if self.family.space_names else shaped[..., 0]
        parts = dict(zip(self.system.recorded, shaped.to(first.device, first.real.dtype).unbind(1), strict=True))
        names = [*(state.name for state in self.system.own_states), *self.family.observed]
        return {n: parts[n] if n in parts else torch.complex(parts[f"{n}.re"], parts[f"{n}.im"]) for n in names}

    def _states(self, start: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """(signal, real state, *grid)."""
        system, axes, parts = self.system, len(self.family.space_names), []
        if not isinstance(start, Mapping):
            raise InputError(f"the start must name its fields, as in {{'{system.own_states[0].name}': tensor}}")
        for state in system.own_states:
            if state.name not in start and not state.algebraic:
                raise InputError(f"the start lacks {state.name}")
            values = torch.as_tensor(start.get(state.name, 0.0)).cpu()
            values = (
                values.reshape(-1, *[1] * axes) if values.ndim < 2 and (state.is_lumped or state.algebraic) else values
            )
            if values.ndim != 1 + axes or not (
                values.is_floating_point() or (state.is_complex and values.is_complex())
            ):
                wanted, found = ", ".join(("signal", *self.family.space_names)), f"{values.dtype} {tuple(values.shape)}"
                raise InputError(f"the start of {state.name} must be real numbers ({wanted}), not {found}")
            values = values if axes else values[:, None].expand(-1, 2)
            parts += [part.double() for part in ((values.real, (values + 0j).imag) if state.is_complex else (values,))]
        try:
            parts = list(torch.broadcast_tensors(*parts))
        except RuntimeError:
            raise InputError(f"the starts differ in shape: {', '.join(str(tuple(p.shape)) for p in parts)}") from None
        if not parts[0].numel():
            raise InputError(f"the start is empty: it has the shape {tuple(parts[0].shape)}")
        if not all(torch.isfinite(part).all() for part in parts):
            raise InputError("the start is not finite")
        for store in system.stores:
            field = parts[system.parts.index(store.of)]
            last, before = (field.narrow(1 + store.axis, k, 1) for k in ((-1, -2) if store.side else (0, 1)))
            parts.append((last + system.axes[store.axis].centred * (last - before) / 2).expand_as(field))
        return torch.stack(parts + [torch.zeros_like(parts[0])] * len(system.readings), dim=1)

    def _within_ranges(
        self, states: torch.Tensor, times: np.ndarray, coefficients: Mapping[str, Coefficient]
    ) -> torch.Tensor:
        """A function of a field is called over the range that the field visits, which only a solve can show."""
        ranges, pending, done, parts = self._ranges(states), np.arange(len(states)), [], []
        for remaining in reversed(range(_WIDENINGS)):
            left = []
            for rows, known in list(_alike(ranges, pending)):
                values, width = self._solved(states, rows, times, coefficients, known), np.ptp(known, axis=1)
                ranges[rows] = self._ranges(values, states[rows])
                suits = ((ranges[rows] - known) * [-1, 1]).max(axis=2) <= _OVERSHOOT * width
                suits &= np.ptp(ranges[rows], axis=2) >= _LEAST_SHARE / 2 * width
                is_done = suits.all(axis=1) | (remaining == 0)
                parts.append(values if is_done.all() else values[is_done])
                done.append(rows[is_done])
                left.append(rows[~is_done])
            if not len(pending := np.concatenate(left)):
                break
        return parts[0] if len(parts) == 1 else torch.cat(parts)[np.argsort(np.concatenate(done))]

    def _ranges(self, *fields: torch.Tensor) -> np.ndarray:
        """(signal, argument, end), over all of these (signal, real state, ...). None is empty."""
        states = [self.system.parts.index(name) for name in self._arguments]
        values = np.concatenate([own.detach().flatten(2).numpy()[:, states] for own in fields], axis=2)
        low, high = np.fmin.reduce(values, axis=2), np.fmax.reduce(values, axis=2)
        return np.stack([low, np.where(high > low, high, low + 1e-3 * (abs(low) + (low == 0)))], axis=-1)

    def _problem_for(self, counts: tuple[int, ...], knots: tuple[tuple[str, tuple[Knots, ...]], ...]) -> Problem:
        axes = tuple(replace(axis, count=count) for axis, count in zip(self.system.axes, counts, strict=True))
        system = replace(self.system, axes=axes)
        return Problem(system, Layout.of(system, dict(knots)), self.family.time.step, self.scheme)

    def _solved(
        self,
        states: torch.Tensor,
        rows: np.ndarray,
        times: np.ndarray,
        coefficients: Mapping[str, Coefficient],
        ranges: np.ndarray,
    ) -> torch.Tensor:
        counts, signals = tuple(states.shape[2:]), len(states)
        grid, knots, columns = Grid(self.system.axes, counts), {}, {}
        spans = dict(zip(self._arguments, ranges, strict=True)) | {"t": np.sort(self.system.direction * times)}
        for name in (*self.system.constants, *self.system.functions):
            if name not in coefficients:
                raise InputError(f"the coefficients lack {call(name, self.family.arguments[name])}")
            knots[name], columns[name] = self._weights(name, coefficients[name], grid, spans, signals)
        varied = frozenset(name for name, column in columns.items() if column.requires_grad)
        if with_ramps(self.system, varied, lambda name: 1.0) is not self.system:
            raise InputError(
                "a `where` that switches at a time or a level has no gradient by it; write a tanh in its place"
            )
        key, sampling = (counts, tuple(knots.items())), Sampling(times, mesh_points(grid.coordinates))
        problem = self._problem(*key)

        def solve(parameters: np.ndarray, start: np.ndarray) -> Trajectory:
            best = None
            for fallback in range(FALLBACKS + 1):
                resolution = problem.choose(
                    counts, parameters, start, times, self.tolerance, fallback=fallback, is_final=True
                )
                if best and not problem.fallback_method(fallback, resolution):
                    break
                resolution = problem.differentiable(resolution, parameters, start, times)
                arguments = (parameters, start, sampling, varied, problem.patience(times) if best else limits.STEPS)
                found = Trajectory(self._solver(key, resolution), *arguments)
                if resolution.stepper != "ftcs" and _is_at_rest(found.solution.values, len(times)):
                    # Its steps would be endless, and a change of it needs short ones.
                    step = min(resolution.step, np.ptp(times) / _INTERVALS[1])
                    found = Trajectory(self._solver(key, replace(resolution, step=step)), *arguments)
                best = (
                    found
                    if not best or (found.solution.status == OK).sum() > (best.solution.status == OK).sum()
                    else best
                )
                if (best.solution.status == OK).all():
                    break
            assert best
            return best

        parameters = torch.cat([states.new_zeros(signals, 0), *columns.values()], dim=1)[rows]
        if bad := [name for name, column in columns.items() if not torch.isfinite(column[rows]).all()]:
            raise InputError(f"{bad[0]} is not finite")
        return _Solve.apply(states[rows], parameters, solve)

    def _weights(
        self, name: str, value: Coefficient, grid: Grid, spans: Mapping[str, np.ndarray], signals: int
    ) -> tuple[tuple[Knots, ...], torch.Tensor]:
        """A coefficient's knots, and its (signal, weight)."""
        arguments, names = self.family.arguments[name], self.family.axis_names
        is_called = callable(value)
        if callable(value) and arguments:
            lines = [self._line(argument, len(arguments), grid, spans) for argument in arguments]
            mesh = torch.meshgrid(*map(torch.from_numpy, lines), indexing="ij")
            value = value(*(places.expand(signals, *places.shape) for places in mesh))
        elif callable(value) or not set(arguments) <= set(names):
            raise InputError(f"{call(name, arguments)} must be {'a callable' if arguments else 'a number or a tensor'}")
        else:
            lines = [grid.coordinates[names.index(argument)] for argument in arguments]
        shape, values = (signals, *map(len, lines)), torch.as_tensor(value, dtype=torch.float64).cpu()
        try:
            weights = values.expand(shape)
        except RuntimeError:
            raise InputError(
                f"{call(name, arguments)} must have the shape {shape}, not {tuple(values.shape)}"
            ) from None
        if not is_called and arguments:
            # A spline through the nodes alone would overshoot at a jump, and a conductivity turn negative.
            halves = [self._line(argument, len(arguments), grid, spans) for argument in arguments]
            axes = [grid.axes[names.index(argument)] for argument in arguments]
            weights, lines = _between_nodes(weights, lines, halves, axes), halves
        splines = [_through(line.tobytes()) for line in lines]
        for _, matrix in splines:
            weights = weights.movedim(1, -1) @ matrix
        return tuple(knots for knots, _ in splines), weights.reshape(signals, -1)

    def _line(self, argument: str, arguments: int, grid: Grid, spans: Mapping[str, np.ndarray]) -> np.ndarray:
        """Where a function is called: along an axis, at the nodes and between them."""
        if argument in self.family.axis_names and argument != NO_AXIS:
            k = self.family.axis_names.index(argument)
            return np.linspace(*grid.axes[k].ends, 1 + round(2 * np.ptp(grid.axes[k].ends) / grid.spacings[k]))
        if argument not in spans:
            raise InputError(f"the solver cannot tell the range of {argument}")
        intervals = max(_INTERVALS[arguments], min(2 * (len(spans[argument]) - 1), _MOST_INTERVALS) * (arguments == 1))
        return np.linspace(spans[argument][0], spans[argument][-1], 1 + intervals)


def _alike(ranges: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of these signals, and the range (argument, end) that holds each group."""
    whole = np.stack([ranges[rows, :, 0].min(axis=0), ranges[rows, :, 1].max(axis=0)], axis=-1)
    shares = np.ptp(ranges[rows], axis=-1) / np.ptp(whole, axis=-1)
    if (is_wide := (shares >= _LEAST_SHARE).all(axis=1)).any():
        yield rows[is_wide], whole
        parts = [rows[~is_wide]]
    else:
        parts = np.array_split(rows[np.argsort(ranges[rows, shares.min(axis=0).argmin()].mean(axis=1))], 2)
    for part in filter(len, parts):
        yield from _alike(ranges, part)


def _is_at_rest(values: np.ndarray, frames: int) -> bool:
    """Whether some signal of (signal, recorded, sample) ends as it begins."""
    first, last = (values.reshape(*values.shape[:2], frames, -1)[:, :, frame] for frame in (0, -1))
    return bool(np.isclose(first, last, rtol=1e-9, atol=0).all(axis=(1, 2)).any())


def _between_nodes(
    values: torch.Tensor, nodes: list[np.ndarray], places: list[np.ndarray], axes: list[Axis]
) -> torch.Tensor:
    """Harmonic means of positive values, as layers in series have, and plain ones otherwise."""
    power = -1 if (values > 0).all() else 1
    values = values**power
    for have, want, axis in zip(nodes, places, axes, strict=True):
        period = np.ptp(axis.ends) if axis.periodic else None
        matrix = np.array([np.interp(want, have, unit, period=period) for unit in np.eye(len(have))])
        values = values.movedim(1, -1) @ torch.from_numpy(matrix)
    return values**power


@lru_cache(maxsize=16)
def _through(places: bytes) -> tuple[Knots, torch.Tensor]:
    """The knots of the spline through values at these places, and the matrix (value, weight)."""
    line = np.frombuffer(places)
    spline = tabulate(np.eye(len(line)), [line])
    return spline.knots[0], torch.from_numpy(spline.weights)
