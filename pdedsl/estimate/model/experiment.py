"""A family, its data and the options of a fit: the unknowns, and what the solver is given beside them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy as sp

from pdedsl.errors import InputError
from pdedsl.estimate.model.heads import FunctionKnots, Heads
from pdedsl.estimate.model.leeway import Leeway
from pdedsl.estimate.model.magnitudes import magnitudes_of
from pdedsl.estimate.model.measured import Boundary, boundary_series
from pdedsl.estimate.model.measurements import Measurements
from pdedsl.language.describe import assumptions
from pdedsl.lowering.gauges import free_parts
from pdedsl.lowering.sizes import natural_sizes
from pdedsl.lowering.stability import is_dissipative
from pdedsl.solve.backends.devices import Placement
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.inputs import Input, through_samples
from pdedsl.solve.space.resample import resample


@dataclass(frozen=True)
class Experiment(Measurements):
    knots: FunctionKnots
    # Unknowns whose values are already known, as a trained model's shared ones are.
    fixed: Mapping[str, np.ndarray] = field(default_factory=dict)
    sensor_offsets: bool = False
    scheme: str | None = None
    device: str = "cpu"
    # How far the fixed unknowns may be off.
    leeway: Leeway | None = None
    # Whether fitted starts and boundaries stay above 0 in the channels that come down to it.
    keeps_positive: bool = False
    # Whether the inputs' own noise is fitted too, which a search has no use for.
    corrects_inputs: bool = True
    # Whether fitted starts are maps, if that is not left to the modes that they need.
    has_maps: bool | None = None
    # The unknown functions that are maps and no heads, with the weights (1, weight) at which they begin.
    mapped: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # No estimator can read the truth, in the data or in the family's `simulate:` block.
        if self.data.truth or self.family.recipe:
            object.__setattr__(self, "data", self.data.without_truth())
            object.__setattr__(self, "family", replace(self.family, recipe={}))
        if len(self.sampling.times) < 2 and not self.family.steady:
            raise InputError("too few frames: the data have 1, and a rate of change takes at least 2")

    @property
    def declares_grid(self) -> bool:
        return bool(self.family.time.step) or any(axis.count for axis in self.family.axes)

    def without_grid(self) -> Experiment:
        """With the converged equation in place of the declared grid and step."""
        axes = tuple(replace(axis, count=None, centred=True) for axis in self.family.axes)
        family = replace(self.family, axes=axes, time=replace(self.family.time, step=None))
        return replace(self, family=family, scheme=None if self.scheme == "ftcs" else self.scheme)

    @property
    def map_cells(self) -> np.ndarray:
        """Along each axis, the most intervals that a mapped function has."""
        cells = dict.fromkeys(self.family.axis_names, 0)
        for name in self.mapped:
            for argument, knots in zip(self.family.arguments[name], self.knots[name], strict=True):
                cells[argument] = max(cells.get(argument, 0), knots.count - 3)
        return np.array([cells[name] for name in self.family.axis_names])

    def softness(self, channel: int) -> float:
        """Below about this value the latent functions of a channel fall off exponentially; 0 if they are free."""
        is_kept = self.keeps_positive and channel in self.comes_down_to_zero
        return float(np.median(self.spread[:, channel])) / 2 if is_kept else 0.0

    @cached_property
    def felt_leeway(self) -> Leeway | None:
        return self.leeway and self.leeway.felt()

    @cached_property
    def keeps_waves(self) -> bool:
        """Whether the short waves of a start may last."""
        return not self.family.steady and not is_dissipative(self.system)

    @cached_property
    def heads(self) -> Heads:
        free = tuple(unknown for unknown in self.family.unknowns if unknown.name not in (*self.fixed, *self.mapped))
        powers = [power for field in self.family.fields for power in field.rate.atoms(sp.exp, sp.Pow)]
        others = [condition.residual for condition in self.family.conditions] + [
            q.formula for q in self.family.quantities
        ]
        powers += [power for formula in others for power in formula.atoms(sp.exp)]
        exponents = frozenset(symbol.name for power in powers for symbol in power.args[-1].free_symbols)
        divisors = frozenset(str(power.base) for power in powers if power.is_Pow and power.exp.is_negative)
        return Heads(free, self.knots, self.sizes, free_parts(self.family), exponents, divisors)

    @cached_property
    def sizes(self) -> dict[str, float]:
        """The typical size of each field, and the natural one of each unknown."""
        sizes, changes = magnitudes_of(self.family, self.data)
        return sizes | natural_sizes(self.family, sizes, changes)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        arrays = {
            given.name: (self.data.given[given.name], given.arguments)
            for given in self.family.givens
            if given.arguments
        }
        begin = float(min(self.system.direction * self.sampling.times))
        return {
            name: through_samples(
                array.values, [array[a].values for a in along], "t" in along and float(array["t"][0]) > begin
            )
            for name, (array, along) in arrays.items()
        }

    @cached_property
    def boundaries(self) -> dict[str, Boundary]:
        """Each measured boundary value or slope, as a function of time and the other axes."""
        return (
            boundary_series(self.family, self.system, self.lattice, self.is_read, self.observed)
            if self.family.has_measured_boundary
            else {}
        )

    @cached_property
    def problem(self) -> Problem:
        constants = [name for name, arguments in self.family.arguments.items() if not arguments]
        splines = {name: entry.spline for name, entry in (self.boundaries | self.inputs).items()}
        knots = (
            dict.fromkeys(constants, ()) | dict(self.knots) | {name: spline.knots for name, spline in splines.items()}
        )
        rough = frozenset(name for name, given in self.inputs.items() if given.is_rough)
        # A trial diffusivity may be stiff at values of the field that the start does not show.
        is_steep = bool(self.system.vanishing & self.system.positive) and not self.family.time.step
        return Problem(
            self.system,
            Layout.of(self.system, knots),
            self.family.time.step,
            self.scheme or ("implicit" if is_steep and len(self.family.axes) == 1 else None),
            rough,
            Placement(self.device),
            frozenset([*self.inputs, *(name for name, entry in self.boundaries.items() if len(entry.corners))]),
            tuple(start.value for start in self.family.starts if start.value is not None),
        )

    @cached_property
    def known(self) -> np.ndarray:
        """(signal, parameter): the solver's parameters, with 0 for the free unknowns."""
        values = {name: array.values for name, array in self.data.given.items()} | dict(self.fixed)
        values |= {name: entry.spline.weights for name, entry in (self.boundaries | self.inputs).items()}
        return self.problem.layout.pack(values, len(self))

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
        return tuple(dict.fromkeys([*self.data.notes, *assumptions(self.family)]))


def position_of(part: str) -> str:
    """u for u_t, and u.re for u_t.re."""
    return "".join(part.rsplit("_t", 1))
