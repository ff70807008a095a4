"""Synthetic signals of any family, all at once or a part at a time."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pdedsl.data import stream
from pdedsl.errors import InputError
from pdedsl.language.family import Family
from pdedsl.solve.backends.threads import in_order, one_blas_thread
from pdedsl.solve.pilot import SURVEYED_SIGNALS
from pdedsl.solve.problem import DEFAULT_TOLERANCE
from pdedsl.solve.space.splines import Spline
from pdedsl.solve.survey import UNSURVEYED, Survey
from pdedsl.synthetic.datasets import truth_tables, truth_variables, with_units
from pdedsl.synthetic.draws import add_noise, spreads
from pdedsl.synthetic.evolving import Initial, Setup, showing_layers, simulate_signals
from pdedsl.synthetic.truth import Truth


@dataclass(frozen=True)
class Simulation:
    """For a completed family with a full recipe. Parts hold the same draws as the whole."""

    family: Family
    coordinates: Mapping[str, np.ndarray]
    count: int
    seed: int = 0
    settings: Mapping[str, float] = field(default_factory=dict)
    noise: float = 0.0
    initial: Initial | None = None
    scheme: str | None = None
    tolerance: float = DEFAULT_TOLERANCE
    device: str = "auto"
    # Of the first few signals, if it has been made.
    survey: Survey = UNSURVEYED
    # Values for each signal in place of some settings. All signals then share their other draws.
    fitted: Mapping[str, np.ndarray | Spline] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.family.has_measured_boundary:
            advice = "state it, as in `u = 0 on boundary`"
            raise InputError(f"{self.family.source.name}: a measured boundary cannot be simulated; {advice}")

    def surveyed(self, fixed: Collection[str] = ()) -> Simulation:
        """With coordinates that show the solution's layers, along the axes that are not `fixed`."""
        if all(axis.count for axis in self.family.axes):
            return self
        rows = np.arange(min(self.count, SURVEYED_SIGNALS))
        with one_blas_thread():
            if self.family.steady:
                from pdedsl.synthetic.steady import survey_steady

                survey = survey_steady(self._truth(rows), self.coordinates)
            else:
                survey = self._setup(rows).survey()
        graded = showing_layers(self.family, self.coordinates, survey.adapted) if survey.adapted else {}
        coordinates = {
            name: line if name in fixed else graded.get(name, line) for name, line in self.coordinates.items()
        }
        return replace(self, coordinates=coordinates, survey=survey)

    @property
    def values_per_signal(self) -> int:
        return len(self.family.fields) * math.prod(map(len, self.coordinates.values()))

    @property
    def fits_in_memory(self) -> bool:
        return self.count == 1 or self.count * self.values_per_signal <= stream.WHOLE_VALUES

    def whole(self) -> xr.Dataset:
        """Fields as (signal, t, *axes), with the truth, each signal's status and the solver's account of itself."""
        rows = np.arange(self.count)
        with one_blas_thread():
            data = self._solve(rows)
        leading = slice(stream.leading_signals(self.count, self.values_per_signal))
        std = self._noise_of([{name: values[leading] for name, values in self._fields(data).items()}])
        return self._finish(data, rows, truth_tables(self._truth(rows), data, self.count), std)

    def some(self, rows: np.ndarray) -> xr.Dataset:
        return self._finish(self._solve(rows), rows, self._tables, self._std)

    def parts(self) -> Iterator[tuple[range, xr.Dataset]]:
        tables, std = self._tables, self._std

        def make(part: range) -> tuple[range, xr.Dataset]:
            rows = np.arange(part.start, part.stop)
            return part, self._finish(self._solve(rows), rows, tables, std)

        return in_order(make, stream.part_ranges(self.count, self.values_per_signal))

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        rows = np.array(stream.part_ranges(self.count, self.values_per_signal)[0])
        return truth_tables(self._truth(rows), self._solve(rows), self.count)

    @cached_property
    def _std(self) -> dict[str, float]:
        leading = stream.part_ranges(stream.leading_signals(self.count, self.values_per_signal), self.values_per_signal)
        return self._noise_of(self._fields(self._solve(np.array(rows))) for rows in leading)

    def _noise_of(self, parts: Iterable[dict[str, np.ndarray]]) -> dict[str, float]:
        return {name: self.noise * spread for name, spread in spreads(parts).items()} if self.noise else {}

    def _fields(self, data: xr.Dataset) -> dict[str, np.ndarray]:
        return {name: data[name].values for name in dict(self.family.sensors) or self.family.field_names}

    def _truth(self, rows: np.ndarray) -> Truth:
        if self.fitted:
            return Truth(self.family, np.zeros(self.count, int), (self.seed,), self.settings, self.fitted).select(rows)
        return Truth(self.family, rows, (self.seed,), self.settings)

    def _solve(self, rows: np.ndarray) -> xr.Dataset:
        if self.family.steady:
            from pdedsl.synthetic.steady import simulate_steady

            return simulate_steady(self._truth(rows), self.coordinates, self.tolerance, self.survey)
        return simulate_signals(self._setup(rows), self.tolerance, self.survey)

    def _setup(self, rows: np.ndarray) -> Setup:
        initial = self.initial and replace(
            self.initial, values={name: v if len(v) == 1 else v[rows] for name, v in self.initial.values.items()}
        )
        return Setup(self._truth(rows), self.coordinates, initial, self.scheme, self.device)

    def _finish(
        self, data: xr.Dataset, rows: np.ndarray, tables: Mapping[str, np.ndarray], std: Mapping[str, float]
    ) -> xr.Dataset:
        if self.noise:
            add_noise(self._fields(data), std, self.seed, rows)
        status = data["signal_status"]
        data = data.drop_vars("signal_status").assign(truth_variables(self._truth(rows), tables))
        return with_units(self.family, data.assign(signal_status=status))
