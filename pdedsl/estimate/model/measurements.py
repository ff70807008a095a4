"""The samples of a family's fields as arrays, with what can be told of them before any fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.data.samples import proportional_level
from pdedsl.errors import InputError
from pdedsl.estimate.model.arrangement import Arrangement
from pdedsl.estimate.model.lattice import Lattice, fill_lattice
from pdedsl.language.calculus import Jet, has_derivative
from pdedsl.language.family import Family
from pdedsl.language.readings import needed_by
from pdedsl.lowering.switches import with_ramps
from pdedsl.lowering.system import System, as_real, lower
from pdedsl.solve.space.grid import Sampling

# Noise below this share of the data's spread counts as none.
CLEAN = 1e-5
# A residual under this share of the data's spread is within what solvers, ours or the data's, get wrong.
SOLVER_LEVEL = 1e-3
# Noise, as a share of the data's spread, that few instruments make.
MOSTLY_NOISE = 0.3
# So many equal readings at one end of the range hint at clipping.
FEWEST_CLIPPED = 3


Alone = TypeVar("Alone")


class Part(NamedTuple, Generic[Alone]):
    """Some signals, channels and samples, and the same as data of their own."""

    rows: np.ndarray
    channels: np.ndarray
    samples: np.ndarray
    alone: Alone


@dataclass(frozen=True)
class Measurements:
    """For an aligned family and data. Each observed real array is a channel, and arrays are (signal, channel, sample),
    in the order of solving. Steady data are one frame.
    """

    family: Family
    data: Observations

    def select(self, which: np.ndarray | slice) -> Self:
        return replace(self, data=self.data.select_signals(which))

    def __len__(self) -> int:
        return self.data.signals

    def _part(self, rows: np.ndarray, names: Sequence[str]) -> Part[Self]:
        data = self.data.select_signals(rows)
        alone = replace(self, data=replace(data, values={name: data.values[name] for name in names}).of_one_run())
        channels = np.array([self.channels.index(name) for name in alone.channels])
        return Part(rows, channels, np.flatnonzero(self._ordered.select_signals(rows).is_read(names)), alone)

    @cached_property
    def runs(self) -> list[Part[Self]]:
        """Of data whose signals have samples of their own."""
        runs = self.data.runs
        return (
            []
            if runs is None
            else [self._part(np.flatnonzero(runs == k), list(self.data.values)) for k in np.unique(runs)]
        )

    @cached_property
    def parts(self) -> list[Part[Self]]:
        """The runs, or else quantities with different axes. Each shows its noise only among its own samples."""
        if self.runs or len({self.family.measurable[name] for name in self.data.values}) < 2:
            return self.runs
        return [self._part(np.arange(len(self)), [name]) for name in self.data.values]

    def _by_parts(self, estimate: Callable[[Self], np.ndarray]) -> np.ndarray:
        """(signal, channel). A signal that lacks a channel gets the others' median."""
        found = np.full((len(self), len(self.observed)), np.nan)
        for part in self.parts:
            found[np.ix_(part.rows, part.channels)] = estimate(part.alone)
        return np.where(np.isnan(found), np.ma.median(np.ma.masked_invalid(found), axis=0).filled(1.0), found)

    @cached_property
    def system(self) -> System:
        family = self.family
        system = with_ramps(lower(family), [unknown.name for unknown in family.unknowns], self._ramp_width)
        # A stated start seldom agrees with the boundary, and so sends a front through all values of the field.
        stated = {start.field for start in family.starts if start.value is not None}
        vanishing = frozenset(unknown.name for unknown in family.unknowns if stated & set(unknown.arguments))
        positive = frozenset(
            u.name for u in family.unknowns if u.lower >= 0 and set(u.arguments) & set(family.field_names)
        )
        is_declared = any(axis.count for axis in family.axes)
        watched = () if self.has_fields else tuple(self.data.values)
        return replace(system, vanishing=frozenset() if is_declared else vanishing, positive=positive, watched=watched)

    @property
    def has_fields(self) -> bool:
        """Whether the data hold one that is not lumped."""
        return any(field.name in self.data.values and not field.is_lumped for field in self.family.fields)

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

    @property
    def lattice_times(self) -> np.ndarray:
        """Those that `frame` counts."""
        return self._ordered.times

    @cached_property
    def arrangement(self) -> Arrangement:
        return Arrangement.of(self.lattice_times, self.data.points, self.frame, self.point)

    @cached_property
    def observed(self) -> list[int]:
        """Which of the system's recorded arrays the data hold."""
        return [
            k
            for k, part in enumerate(self.system.recorded)
            if part.removesuffix(".re").removesuffix(".im") in self.data.values
        ]

    @property
    def channels(self) -> list[str]:
        return [self.system.recorded[part] for part in self.observed]

    @cached_property
    def floating(self) -> list[int]:
        """Which of the observed states are fixed only up to a constant, which the data may choose for each frame."""
        return [row for row, name in enumerate(self.channels) if name in as_real(self.system).floating]

    def _stack(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        names = [channel.partition(".") for channel in self.channels]
        parts = [arrays[name].imag if part == "im" else arrays[name].real for name, _, part in names]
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
        """(signal, channel): the typical stated standard deviation, or NaN."""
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
        for row, name in enumerate(self.channels):
            if name.partition(".")[0] in measured and data.runs is None:
                weight[:, row, data.frame == 0] = 0
            # Where a boundary is stepped at the start, the flux through it is infinite just then.
            used = needed_by([Jet.of(name)], self.family.quantities)
            if self.family.starts and any(entry.places and has_derivative(entry.formula) for entry in used):
                weight[:, row, data.times[data.frame] == self.sampling.times[0]] = 0
        return weight

    def weight_factors(self, predicted: np.ndarray, rows: np.ndarray) -> np.ndarray | float:
        """A deviation that is stated as a share follows the true value. Following the reading would bias the fit."""
        has_share = np.array([name in self.data.shares for name in self.channels])[:, None]
        if not has_share.any():
            return 1.0
        return np.where(has_share, proportional_level(self.values[rows]) / (proportional_level(predicted) + 1e-300), 1)

    @cached_property
    def is_tied(self) -> np.ndarray:
        """The readings that share the highest or the lowest value with several others, as clipped ones do."""
        found = np.zeros(self._raw.shape, bool)
        for end in (np.fmax.reduce(self._raw, axis=2), np.fmin.reduce(self._raw, axis=2)):
            is_there = self._raw == end[..., None]
            counts = np.count_nonzero(is_there, axis=2)
            if (is_many := (counts >= FEWEST_CLIPPED)).any():
                found |= is_there & is_many[..., None]
        return found

    @cached_property
    def raw_lattice(self) -> Lattice:
        return fill_lattice(self._ordered, self._ordered.times, self.frame, self._raw)

    @cached_property
    def lattice(self) -> Lattice:
        """Without gross spikes, which would wreck a first guess."""
        raw = self.raw_lattice
        return raw if self.parts else raw.without_spikes(8 * self.noise + 2 * self._typical_deviation)

    @property
    def is_spike(self) -> np.ndarray | np.bool_:
        """The gross ones among complete data."""
        if self.has_gaps or not self.lattice.is_original or self.lattice is self.raw_lattice:
            return np.False_
        return (self.lattice.values != self.raw_lattice.values).reshape(self.values.shape)

    @cached_property
    def is_doubted(self) -> np.ndarray:
        """The readings that may be clipped. A run of zeros is more often real, and so is a level that most share."""
        found = self.is_tied & (self.values != 0) & (not self.is_clean)
        return found & (found.mean(axis=2, keepdims=True) <= 0.5)

    @property
    def is_undetected(self) -> np.ndarray:
        """Readings of 0 whose deviation is stated as a share, which would give them all the weight."""
        return np.array([name in self.data.shares for name in self.channels])[:, None] & (self._raw == 0)

    @cached_property
    def is_read(self) -> np.ndarray:
        """Which of the lattice's values were read, and are no gross spike nor clipped. All, if the data lie on none."""
        lattice, data = self.lattice, self._ordered
        if data.grid is None or lattice.values[0, 0].size != len(data.times) * len(data.points):
            return np.ones(lattice.values.shape, bool)
        found = np.zeros((*self._raw.shape[:2], len(data.times), len(data.points)), bool)
        signal, channel, sample = np.nonzero(~np.isnan(self._raw) & ~self.is_doubted)
        found[signal, channel, data.frame[sample], data.point[sample]] = True
        return found.reshape(lattice.values.shape) & (lattice.values == self.raw_lattice.values)

    @cached_property
    def _typical_deviation(self) -> np.ndarray:
        values = self.raw_lattice.values.reshape(len(self), len(self.observed), -1)
        sample = np.sort(values[:, :, :: 1 + 2 * (values.shape[2] // 400)], axis=2)
        return (sample[:, :, -1 - sample.shape[2] // 50] - sample[:, :, sample.shape[2] // 50]) / 3

    @cached_property
    def spread(self) -> np.ndarray:
        """(signal, channel): how much the data vary."""
        if self.parts:
            return self._by_parts(lambda part: part.spread)
        values = self.lattice.values.reshape(len(self), len(self.observed), -1)
        spread = np.maximum(values.std(axis=2), 1e-6 * abs(values[:, :, 0]))
        if not self.system.outputs:
            spread = np.maximum(spread, 1e-6 * spread.max(axis=1, keepdims=True))
        return np.where(spread > 0, spread, 1.0)

    @cached_property
    def _noise_by_level(self) -> np.ndarray:
        noise = self.raw_lattice.noise()
        return noise if self.raw_lattice.is_original else np.maximum(1.5 * noise, 3 * CLEAN * self._typical_deviation)

    @cached_property
    def noise(self) -> np.ndarray:
        """(signal, channel): a first estimate, where it is largest. Half of the data may be clipped, or all zero."""
        if self.parts:
            return self._by_parts(lambda part: part.noise)
        return np.fmax.reduce(self._noise_by_level, initial=0.0)

    @cached_property
    def sure_noise(self) -> np.ndarray:
        """`noise`, or the least that any level shows where the rest may be detail that the sensors barely resolve."""
        if self.parts:
            return self._by_parts(lambda part: part.sure_noise)
        least = np.fmin.reduce(self._noise_by_level, initial=np.inf)
        return np.where(self.noise > MOSTLY_NOISE * self.spread, least, self.noise)

    @cached_property
    def comes_down_to_zero(self) -> list[int]:
        """The channels whose lowest readings are 0 within the noise."""
        lowest = (
            np.fmin.reduce(self._raw, axis=2)
            if self.parts
            else self.lattice.values.reshape(*self.spread.shape, -1).min(axis=2)
        )
        return np.flatnonzero((abs(lowest) < 6 * self.noise + SOLVER_LEVEL * self.spread).all(axis=0)).tolist()

    @cached_property
    def is_clean(self) -> bool:
        return bool((self.noise <= CLEAN * self.spread).mean() > 0.75)
