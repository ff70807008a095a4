"""Boundary values taken from the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdedsl.errors import InputError
from pdedsl.estimate.model.gaps import noise_of, spikes_of, steps_of, with_frames_in_gaps
from pdedsl.estimate.model.lattice import Lattice
from pdedsl.estimate.model.measurements import SOLVER_LEVEL
from pdedsl.language.calculus import Apply, Jet
from pdedsl.language.family import Family
from pdedsl.lowering.system import System, as_real
from pdedsl.solve.space.inputs import in_pieces
from pdedsl.solve.space.resample import tabulate
from pdedsl.solve.space.splines import Spline

# Each step takes several unknowns.
_MOST_STEPS = 8


@dataclass(frozen=True)
class Boundary:
    """A measured value or slope at one end."""

    # (signal, time, *other axes), and where along each of those it was read.
    readings: np.ndarray
    coordinates: list[np.ndarray]
    # The frames at which it may have a corner.
    corners: np.ndarray
    channel: int
    # The axis, and the place on it of the nearest sensors.
    axis: int
    sensors: float
    # (signal, time): whether a reading can be trusted, and how far it stands out if it may be a spike.
    is_read: np.ndarray
    doubt: np.ndarray
    # Or else a derivative.
    is_value: bool

    def through(self, values: np.ndarray) -> Spline:
        """(row, time, *other axes) as functions, all on the same knots."""
        return (
            in_pieces(values, self.coordinates[0], self.corners)
            if len(self.corners)
            else tabulate(values, self.coordinates)
        )

    @cached_property
    def spline(self) -> Spline:
        return self.through(self.readings)


def boundary_series(
    family: Family, system: System, lattice: Lattice, is_read: np.ndarray, observed: list[int]
) -> dict[str, Boundary]:
    """`is_read` says which of the lattice's values are real readings."""
    series = {}
    for condition in as_real(system).conditions:
        if condition.kind != "measured" or not condition.residual.has(Apply):
            continue
        (jet,), (call,) = condition.residual.atoms(Jet), condition.residual.atoms(Apply)
        axis = family.axis_names.index(condition.axis)
        end, nodes = family.axes[axis].ends[condition.side], lattice.coordinates[axis]
        place = f"{condition.field} at {condition.axis} = {end:g}"
        if jet.field not in [system.recorded[part] for part in observed]:
            raise InputError(f"the boundary value of {place} is not in the data; state it with a boundary line")
        nearest = np.argsort(abs(nodes - end))[: len(jet.along) + 3]
        gap = abs(nodes[nearest[0]] - end)
        reach = abs(nodes[nearest[1]] - nodes[nearest[0]]) if len(nodes) > 1 else 0.0
        if gap > 0.6 * reach + 1e-9 * abs(end):
            raise InputError(
                f"no sensor measures {place}: the nearest is at {nodes[nearest[0]]:g}; state a boundary line"
            )
        # The polynomial through the nearest sensors, and its value or slope at the end.
        offsets = (nodes[nearest] - end) / (reach or 1)
        row = np.linalg.pinv(np.vander(offsets, increasing=True))[min(len(jet.along), len(offsets) - 1)]
        weights = row * math.factorial(len(jet.along)) / (reach or 1) ** len(jet.along)
        channel = observed.index(system.parts.index(jet.field))
        field = lattice.values[:, channel]
        values = np.moveaxis(field.take(nearest, 2 + axis), 2 + axis, -1) @ weights
        others = [along for k, along in enumerate(lattice.coordinates) if k != axis]
        times = system.direction * lattice.times[:: system.direction]
        readings, doubt = values[:, :: system.direction], np.zeros(values.shape[:2])
        is_real: np.ndarray = np.ones(doubt.shape, bool)
        corners = np.zeros(0, int)
        if not others:
            is_used = abs(weights) > 1e-9 * abs(weights).max()
            is_real = np.asarray(is_read[:, channel][..., nearest[is_used]].all(axis=-1))
            times, readings, is_real, doubt, corners = _bridged(times, readings, is_real[:, :: system.direction])
        series[call.function] = Boundary(
            readings, [times, *others], corners, channel, axis, nodes[nearest[0]], is_real, doubt, not jet.along
        )
    return series


def _bridged(times: np.ndarray, readings: np.ndarray, is_read: np.ndarray) -> tuple[np.ndarray, ...]:
    """Times, readings, which are real, the doubt, and the corners, with straight lines over pauses and steps."""
    # With next to no readings left, those that are there must be real, as a switch's two levels are.
    is_read = is_read | (is_read.sum(axis=1, keepdims=True) < 3)
    noise = noise_of(readings, is_read)
    steps = steps_of(times, readings, np.maximum(noise, SOLVER_LEVEL * np.ptp(readings, axis=1))) * (len(times) > 2)
    has_step = steps.any(axis=0) & (np.count_nonzero(steps.any(axis=0)) <= _MOST_STEPS)
    # A step that its own frames span is no spike.
    spikes = spikes_of(
        readings - np.pad(np.cumsum(np.diff(readings) * (steps * has_step > 0), axis=1), ((0, 0), (1, 0))), noise
    )
    frames = with_frames_in_gaps(times, has_step)
    places, is_real = np.searchsorted(frames, times), np.zeros((len(readings), len(frames)), bool)
    doubt = np.pad(steps * has_step, ((0, 0), (0, 1)))[:, np.searchsorted(times, frames, "right") - 1] / 2
    is_real[:, places], doubt[:, places] = is_read & (spikes == 0), spikes
    if len(frames) > len(times):
        readings = np.array([np.interp(frames, times, own) for own in readings])
    return frames, readings, is_real, doubt, np.union1d(places[:-1][has_step], places[1:][has_step])
