"""A family and its data, arranged for fitting."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.errors import InputError
from pdedsl.estimate.heads import FunctionKnots, Heads
from pdedsl.estimate.lattice import Lattice, fill_lattice
from pdedsl.estimate.leeway import Leeway
from pdedsl.estimate.measured import boundary_series
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Family
from pdedsl.lowering.gauges import free_parts
from pdedsl.lowering.sizes import natural_sizes
from pdedsl.lowering.switches import with_ramps
from pdedsl.lowering.system import System, as_real, lower
from pdedsl.solve.backends.devices import Placement
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.space.grid import Grid, Sampling
from pdedsl.solve.space.inputs import Input, through_samples
from pdedsl.solve.space.resample import resample
from pdedsl.solve.space.splines import Spline
from pdedsl.solve.space.starts import split_parts

# Noise below this share of the data's spread counts as none.
CLEAN = 1e-5


@dataclass(frozen=True)
class Experiment:
    """For an aligned family and data. Arrays are (signal, observed real state, sample), in the order of solving."""

    family: Family
    data: Observations
    knots: FunctionKnots
    # Unknowns whose values are already known, as a trained model's shared ones are.
    fixed: Mapping[str, np.ndarray] = field(default_factory=dict)
    sensor_offsets: bool = False
    scheme: str | None = None
    device: str = "cpu"
    # How far the fixed unknowns may be off.
    leeway: Leeway | None = None

    def __post_init__(self) -> None:
        # No estimator can read the truth, in the data or in the family's `simulate:` block.
        if self.data.truth or self.family.recipe:
            object.__setattr__(self, "data", self.data.without_truth())
            object.__setattr__(self, "family", replace(self.family, recipe={}))
        if len(self.sampling.times) < 2:
            raise InputError("too few frames: the data have 1, and a rate of change takes at least 2")

    def select(self, which: np.ndarray | slice) -> Experiment:
        return replace(self, data=self.data.select_signals(which))

    def __len__(self) -> int:
        return self.data.signals

    @cached_property
    def system(self) -> System:
        return with_ramps(lower(self.family), [unknown.name for unknown in self.family.unknowns], self._ramp_width)

    def _ramp_width(self, name: str) -> float:
        """An unobserved field is taken to vary like an observed one."""
        times, values = self.data.times, self.data.values
        if name != "t":
            return 0.05 * float(np.nanstd(values.get(name, next(iter(values.values())))))
        gap = np.diff(times).min() if len(times) > 1 else 0.0
        return float(max(gap / 10, 1e-5 * np.ptp(times), self.family.time.step or 0.0))

    @cached_property
    def _ordered(self) -> Observations:
        """The data with time as the solver counts it."""
        data = self.data
        if not self.family.time.backward:
            return data
        order = np.lexsort((data.point, -data.frame))
        values, std = ({name: array[:, order] for name, array in arrays.items()} for arrays in (data.values, data.std))
        frame = len(data.times) - 1 - data.frame[order]
        return replace(data, times=-data.times[::-1], frame=frame, point=data.point[order], values=values, std=std)

    @cached_property
    def sampling(self) -> Sampling:
        data = self._ordered
        begin = self.system.direction * self.family.starts[0].time if self.family.starts else data.times[0]
        if begin < data.times[0] - 1e-9 * np.ptp(data.times):
            if any(start.value is None for start in self.family.starts):
                raise InputError(
                    f"the start is measured at t = {self.family.starts[0].time:g}, but the data have no frame there"
                )
            return Sampling(np.append(begin, data.times), data.points, data.frame + 1, data.point)
        if data.every_point_in_every_frame:
            return Sampling(data.times, data.points)
        return Sampling(data.times, data.points, data.frame, data.point)

    @property
    def frame(self) -> np.ndarray:
        return self._ordered.frame

    @property
    def point(self) -> np.ndarray:
        return self._ordered.point

    @cached_property
    def observed(self) -> list[int]:
        """Which of the system's real states the data hold."""
        return [self.system.parts.index(p) for s in self.system.states if s.name in self.data.values for p in s.parts]

    @cached_property
    def floating(self) -> list[int]:
        """Which of the observed states are fixed only up to a constant, which the data may choose for each frame."""
        return [row for row, k in enumerate(self.observed) if self.system.parts[k] in as_real(self.system).floating]

    def _stack(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        states = [state for state in self.system.states if state.name in self.data.values]
        parts = [part for state in states for part in split_parts(arrays[state.name], state.is_complex)]
        return np.asarray(parts[0], float)[:, None] if len(parts) == 1 else np.stack(parts, axis=1, dtype=float)

    @cached_property
    def _raw(self) -> np.ndarray:
        return self._stack(self._ordered.values)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self._raw.sum()))

    @cached_property
    def values(self) -> np.ndarray:
        """With 0 in the gaps, which have no weight."""
        return np.nan_to_num(self._raw) if self.has_gaps else self._raw

    @cached_property
    def _std(self) -> np.ndarray:
        """NaN where none is stated."""
        data, both = self._ordered, 1 + 1j
        return self._stack({n: data.std.get(n, np.full(v.shape, np.nan)) * both for n, v in data.values.items()})

    @cached_property
    def stated(self) -> np.ndarray:
        """(signal, state): the typical stated standard deviation, or NaN."""
        if not self.data.std:
            return np.full(self._raw.shape[:2], np.nan)
        return np.ma.median(np.ma.masked_invalid(self._std), axis=2).filled(np.nan)

    @cached_property
    def weight(self) -> np.ndarray:
        """1 over a sample's stated standard deviation, scaled to about 1; 0 for a gap or a measured start."""
        data, weight = self._ordered, 1.0 - np.isnan(self._raw)
        if data.std:
            weight *= np.nan_to_num(self.stated[..., None] / self._std, nan=1.0)
        measured = {start.field for start in self.family.starts if start.value is None}
        for row, part in enumerate(self.observed):
            if self.system.parts[part].partition(".")[0] in measured:
                weight[:, row, data.frame == 0] = 0
        return weight

    @cached_property
    def raw_lattice(self) -> Lattice:
        return fill_lattice(self._ordered, self._ordered.times, self.frame, self._raw)

    @cached_property
    def lattice(self) -> Lattice:
        """Without gross spikes, which would wreck a first guess."""
        raw = self.raw_lattice
        return raw.without_spikes(8 * self.noise + 2 * self._typical_deviation)

    @cached_property
    def _typical_deviation(self) -> np.ndarray:
        values = self.raw_lattice.values.reshape(len(self), len(self.observed), -1)
        sample = np.sort(values[:, :, :: 1 + 2 * (values.shape[2] // 400)], axis=2)
        return (sample[:, :, -1 - sample.shape[2] // 50] - sample[:, :, sample.shape[2] // 50]) / 3

    @cached_property
    def spread(self) -> np.ndarray:
        """(signal, state): how much the data vary."""
        values = self.lattice.values.reshape(len(self), len(self.observed), -1)
        spread = np.maximum(values.std(axis=2), 1e-6 * abs(values[:, :, 0]))
        spread = np.maximum(spread, 1e-6 * spread.max(axis=1, keepdims=True))
        return np.where(spread > 0, spread, 1.0)

    @cached_property
    def noise(self) -> np.ndarray:
        """(signal, state): a first estimate of the noise."""
        noise = self.raw_lattice.noise()
        return noise if self.raw_lattice.is_original else np.maximum(1.5 * noise, 3 * CLEAN * self._typical_deviation)

    @cached_property
    def precision(self) -> float:
        """The least change of a typical signal that all its samples together show, as a share of its spread."""
        samples = np.count_nonzero(self.weight, axis=(1, 2)).clip(1)
        return float(np.median((self.noise / self.spread).min(axis=1) / np.sqrt(samples)))

    @cached_property
    def heads(self) -> Heads:
        free = tuple(unknown for unknown in self.family.unknowns if unknown.name not in self.fixed)
        return Heads(free, self.knots, natural_sizes(self.family, *self.magnitudes), free_parts(self.family))

    @cached_property
    def magnitudes(self) -> tuple[dict[str, float], dict[str, float]]:
        """The typical size and the typical change of each field and coordinate."""
        values = self.raw_lattice.values[:8].swapaxes(0, 1).reshape(len(self.observed), -1)
        names = [self.system.parts[part].partition(".")[0] for part in self.observed]
        sizes = dict(zip(names, np.quantile(abs(values), 0.9, axis=1).tolist(), strict=True))
        changes = dict(
            zip(names, (np.diff(np.quantile(values, [0.02, 0.98], axis=1), axis=0)[0] / 3).tolist(), strict=True)
        )
        for table in (sizes, changes):
            table |= {name: table.get(name) or max(table.values()) or 1.0 for name in self.family.field_names}
        times = self.sampling.times
        sizes |= {axis.name: max(map(abs, axis.ends)) for axis in self.family.axes} | {"t": float(abs(times).max())}
        sizes |= {name: float(abs(given).mean()) for name, given in self.data.given.items()}
        changes |= {axis.name: (axis.ends[1] - axis.ends[0]) / 6 for axis in self.family.axes}
        return sizes, changes | {"t": float(times[-1] - times[0])}

    @cached_property
    def _givens(self) -> dict[str, Input]:
        arrays = {
            given.name: (self.data.given[given.name], given.arguments)
            for given in self.family.givens
            if given.arguments
        }
        return {
            name: through_samples(array.values, [array[a].values for a in along])
            for name, (array, along) in arrays.items()
        }

    @cached_property
    def boundaries(self) -> dict[str, Spline]:
        """Each measured boundary value or slope, as a function of time and the other axes."""
        return (
            boundary_series(self.family, self.system, self.lattice, self.observed)
            if self.family.has_measured_boundary
            else {}
        )

    @cached_property
    def problem(self) -> Problem:
        constants = [name for name, arguments in self.family.arguments.items() if not arguments]
        splines = self.boundaries | {name: given.spline for name, given in self._givens.items()}
        knots = (
            dict.fromkeys(constants, ()) | dict(self.knots) | {name: spline.knots for name, spline in splines.items()}
        )
        rough = frozenset(name for name, given in self._givens.items() if given.is_rough)
        return Problem(
            self.system,
            Layout.of(self.system, knots),
            self.family.time.step,
            self.scheme,
            rough,
            Placement(self.device),
            frozenset(self._givens),
            tuple(start.value for start in self.family.starts if start.value is not None),
        )

    @cached_property
    def known(self) -> np.ndarray:
        """(signal, parameter): the solver's parameters, with 0 for the free unknowns."""
        values = {name: array.values for name, array in self.data.given.items()} | dict(self.fixed)
        values |= {name: given.spline.weights for name, given in self._givens.items()}
        return self.problem.layout.pack(
            values | {name: spline.weights for name, spline in self.boundaries.items()}, len(self)
        )

    def parameters(self, coefficients: np.ndarray, which: np.ndarray | slice) -> np.ndarray:
        """The solver's parameters for coefficients (signal, ..., output)."""
        known = self.known[which]
        parameters = np.empty((*coefficients.shape[:-1], known.shape[1]))
        parameters[:] = known.reshape(len(known), *[1] * (coefficients.ndim - 2), known.shape[1])
        parameters[..., self.heads.places_in(self.problem.layout)] = coefficients
        return parameters

    def states_on(self, grid: Grid, which: np.ndarray | slice = slice(None), frames: slice = slice(None)) -> np.ndarray:
        """(signal, frame, real state, *grid) from data that hold every field. A rate such as u_t comes from u."""
        lattice, parts = self.lattice, self.system.parts
        values = resample(
            lattice.values[which][:, :, frames], lattice.coordinates, grid.coordinates, grid.axes, degree=3
        )
        if len(self.observed) == len(parts):
            return values.swapaxes(1, 2)
        from scipy.interpolate import CubicSpline

        by_name, times = {parts[part]: values[:, row] for row, part in enumerate(self.observed)}, lattice.times[frames]
        for name in (name for name in parts if name not in by_name):
            by_name[name] = self.system.direction * CubicSpline(times, by_name[position_of(name)], axis=1)(times, 1)
        return np.stack([by_name[name] for name in parts], axis=2)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was read and assumed."""
        return (*self.data.notes, *assumptions(self.family))


def position_of(part: str) -> str:
    """u for u_t, and u.re for u_t.re."""
    return "".join(part.rsplit("_t", 1))
