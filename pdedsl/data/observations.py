"""The one form in which every estimator reads data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr


@dataclass(frozen=True)
class Schema:
    """The names that a family looks for in a file. `fields` are all that may be measured."""

    fields: tuple[str, ...]
    axes: tuple[str, ...]
    steady: bool = False
    complex_fields: tuple[str, ...] = ()
    givens: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unknowns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # `laplace(u)` with no declared axis: the file may add y and z.
    open_axes: bool = False
    # For files without coordinates: an axis's length -> the family's own coordinates, or None if it does not fit.
    default_coordinates: Mapping[str, Callable[[int], np.ndarray | None]] = field(default_factory=dict)
    # The fields that do not vary along every axis, with those along which they do.
    partial: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The fields that are definitions. A file must hold such a name in its exact case.
    definitions: tuple[str, ...] = ()
    # Those among them that serve no other line, and so were written to be measured.
    meant: tuple[str, ...] = ()
    # All names of the family. None is ever taken for another.
    reserved: frozenset[str] = frozenset()

    def axes_of(self, name: str, axes: tuple[str, ...]) -> tuple[str, ...]:
        """`axes` are those of the family and any that the file adds."""
        return self.partial.get(name, axes)

    def candidates(self, has_places: bool) -> list[str]:
        """What a column that bears no name of the family may hold."""
        names = [name for name in self.fields if name in self.meant or name not in self.definitions]
        return [name for name in names if bool(self.partial.get(name, True)) == has_places] or names


@dataclass(frozen=True)
class Observations:
    """Sample m of every signal was taken at `times[frame[m]]` and `points[point[m]]`.

    Times ascend and points are in lexicographic order. Samples are sorted by frame, then point; replicates repeat
    a pair. `values` and `std` map each observed field to (signal, sample), with NaN for a gap. Steady data have the
    one time 0. `given` holds input fields as (signal, *arguments). `truth` is for scoring alone: a constant is
    (signal,), and a function b(u) is (signal, "b_u") with that coordinate. `labels` are the file's names for the
    signals, if it has any.

    A quantity that does not vary along an axis lies at one arbitrary place on it, or the data lack that axis.
    """

    axes: tuple[str, ...]
    times: np.ndarray
    points: np.ndarray
    frame: np.ndarray
    point: np.ndarray
    values: Mapping[str, np.ndarray]
    std: Mapping[str, np.ndarray] = field(default_factory=dict)
    given: Mapping[str, xr.DataArray] = field(default_factory=dict)
    truth: Mapping[str, xr.DataArray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    labels: np.ndarray | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    # The date or the time of day from which t is counted, if the data have one.
    origin: np.ndarray | None = None
    # Standard deviations that were stated as a share of the true value. `std` then holds that of the readings.
    shares: Mapping[str, float] = field(default_factory=dict)
    # Where signals differ much in their samples, and inputs have NaN: the same number for those that do not differ.
    runs: np.ndarray | None = None
    # Whether some of `units` are not those that the files had.
    is_converted: bool = False

    @classmethod
    def on_lattice(
        cls, times: np.ndarray, coordinates: Mapping[str, np.ndarray], values: Mapping[str, np.ndarray]
    ) -> Observations:
        """From arrays of shape (signal, t, *axes) over ascending coordinates."""
        points = mesh_points(list(coordinates.values()))
        frame, point = np.divmod(np.arange(len(times) * len(points)), len(points))
        flat = {name: array.reshape(len(array), -1) for name, array in values.items()}
        return cls(tuple(coordinates), np.asarray(times, float), points, frame, point, flat)

    @property
    def signals(self) -> int:
        return len(next(iter(self.values.values())) if self.values else next(iter(self.given.values())))

    @property
    def values_per_signal(self) -> int:
        shapes = [array.shape for array in self.values.values()] + [array.shape for array in self.given.values()]
        return sum(math.prod(shape[1:]) for shape in shapes)

    @property
    def empty(self) -> np.ndarray:
        """Which signals are gaps throughout."""
        empty = np.full(self.signals, bool(self.values))
        for values in self.values.values():
            empty &= np.isnan(values[:, 0])
            empty[empty] = np.isnan(values[empty]).all(axis=1)
        return empty

    def without_empty(self) -> Observations:
        return self.select_signals(~self.empty) if self.empty.any() else self

    @cached_property
    def grid(self) -> tuple[np.ndarray, ...] | None:
        """Each axis's coordinates, where the points are all of their combinations."""
        along = tuple(np.unique(column) for column in self.points.T)
        return along if np.prod([len(a) for a in along], dtype=float) == len(self.points) else None

    @cached_property
    def every_point_in_every_frame(self) -> bool:
        """Whether values reshape to (signal, frame, point)."""
        count = len(self.times) * len(self.points)
        return len(self.frame) == count and np.array_equal(self.frame * len(self.points) + self.point, np.arange(count))

    def select_signals(self, which: np.ndarray | slice) -> Observations:
        return replace(
            self,
            values={name: array[which] for name, array in self.values.items()},
            std={name: array[which] for name, array in self.std.items()},
            given={name: array[which] for name, array in self.given.items()},
            truth={name: array[which] for name, array in self.truth.items()},
            labels=None if self.labels is None else self.labels[which],
            runs=None if self.runs is None else self.runs[which],
        )

    def is_read(self, names: Iterable[str] = ()) -> np.ndarray:
        """Which samples hold a value of one of these quantities, or of any, in some signal."""
        return np.any([~np.isnan(self.values[name]).all(axis=0) for name in names or self.values], axis=0)

    def of_one_run(self) -> Observations:
        """For signals of one run: without the samples, quantities and samples of inputs that only others have."""
        own = self.select_samples(self.is_read())
        given = dict(own.given)
        for name, array in own.given.items():
            for axis in array.dims[1:]:
                given[name] = given[name].dropna(axis, how="all")
        values = {name: array for name, array in own.values.items() if not np.isnan(array).all()}
        std = {name: array for name, array in own.std.items() if name in values}
        return replace(own, values=values, std=std, given=given, runs=None)

    def select_samples(self, keep: np.ndarray) -> Observations:
        """The samples where `keep` is true, less the times and points that are left with none."""
        frames, frame = np.unique(self.frame[keep], return_inverse=True)
        points, point = np.unique(self.point[keep], return_inverse=True)
        return replace(
            self,
            times=self.times[frames],
            points=self.points[points],
            frame=frame,
            point=point,
            values={name: array.compress(keep, axis=1) for name, array in self.values.items()},
            std={name: array.compress(keep, axis=1) for name, array in self.std.items()},
        )

    def select_frames(self, first: int, stop: int) -> Observations:
        return self.select_samples((self.frame >= first) & (self.frame < stop))

    def without_truth(self) -> Observations:
        return replace(self, truth={})


def mesh_points(coordinates: Sequence[np.ndarray]) -> np.ndarray:
    """Every combination of the coordinates as (point, axis), the last axis fastest."""
    return np.stack(np.meshgrid(*coordinates, indexing="ij"), axis=-1).reshape(-1, len(coordinates)).astype(float)
