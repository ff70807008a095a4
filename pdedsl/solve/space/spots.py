"""Places along each axis that an even grid would pass over: narrow pulses, thin layers, and ends beside a pole."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import sympy as sp

from pdedsl.language.calculus import Apply
from pdedsl.language.family import Axis
from pdedsl.lowering.landmarks import landmarks
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.features import SEEDS, Features, distinct_rows, find_features

# An axis without end is cut off this many times its window away, until a solve has shown how far anything reaches.
FAR = 1e9
# The coarsest even grid sees what spans this share of an axis.
BROAD = 1 / 32
# Values of each other coordinate, time among them, at which a formula is followed.
_PROBES = 9


class Spot(NamedTuple):
    place: float
    length: float


# For each axis.
Spots = tuple[tuple[Spot, ...], ...]


def widest_span(axis: Axis) -> tuple[float, float]:
    low, high = axis.ends
    return max(axis.end(0), low - FAR * (high - low)), min(axis.end(1), high + FAR * (high - low))


def find_spots(
    formulas: tuple[sp.Expr, ...],
    axes: tuple[Axis, ...],
    layout: Layout,
    parameters: np.ndarray,
    times: np.ndarray,
    layer: float = 0.0,
) -> dict[Spots, np.ndarray]:
    """Each set of spots, with the signals that have it. A jump is a spot of the length `layer`, if that is given."""
    symbols = tuple(axis.symbol for axis in axes)
    probes = {axis.name: np.linspace(*axis.ends, _PROBES) for axis in axes}
    probes["t"] = np.linspace(times[0], times[-1], _PROBES)
    kinds, numbers = [], np.zeros((len(parameters), len(axes)), int)
    for k, axis in enumerate(axes):
        marks, sampled = landmarks(formulas, axis.symbol, symbols), _of_inputs(formulas, axis, layout)
        own: Mapping[tuple[Spot, ...], int] = {sampled: 0}
        if marks.formulas:
            rows, like = distinct_rows(marks, layout, parameters)
            found = find_features(marks, axis.name, _seeds(axis), layout, parameters[rows], probes)
            each = [sampled + _of_features(features, axis, layer) for features in found]
            own = {spots: number for number, spots in enumerate(dict.fromkeys(each))}
            numbers[:, k] = np.array([own[spots] for spots in each])[like]
        kinds.append(list(own))
    keys = np.ravel_multi_index(tuple(numbers.T), tuple(map(len, kinds)))
    groups = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    return {tuple(own[number] for own, number in zip(kinds, numbers[rows[0]], strict=True)): rows for rows in groups}


def _seeds(axis: Axis) -> np.ndarray:
    (low, high), seeds = axis.ends, np.linspace(*axis.ends, SEEDS)
    if not axis.is_unbounded:
        return seeds
    beyond = (high - low) * np.geomspace(1 / SEEDS, FAR, SEEDS)
    return np.unique(np.concatenate([low - beyond, seeds, high + beyond]).clip(*widest_span(axis)))


def _of_features(features: Features, axis: Axis, layer: float) -> tuple[Spot, ...]:
    low, high = widest_span(axis)
    broad = np.inf if axis.is_unbounded else BROAD * (high - low)
    peaks = [Spot(*pair) for pair in zip(features.places.tolist(), features.widths.tolist(), strict=True)]
    spots = [spot for spot in peaks if 0 < spot.length < broad]
    # A layer lies between two switches, or between one and an end. The same switch may be found a rounding apart.
    faces = [low, *(spot.place for spot in peaks if not spot.length), high]
    for near, far in zip(faces[:-1], faces[1:], strict=True):
        if 1e-12 * max(abs(near), abs(far), axis.ends[1] - axis.ends[0]) < far - near < min(broad, (high - low) / 4):
            spots += [Spot(near, far - near), Spot(far, far - near)]
    spots += [Spot(face, layer) for face in faces[1:-1] if layer]
    return tuple(dict.fromkeys(spots))


def _of_inputs(formulas: tuple[sp.Expr, ...], axis: Axis, layout: Layout) -> tuple[Spot, ...]:
    """The samples of inputs that have corners or uneven spacing, where they lie close."""
    spots, (low, high) = list[Spot](), axis.ends
    calls = {call for formula in formulas for call in formula.atoms(Apply) if call.function in layout.sampled}
    for call in sorted(calls, key=str):
        for argument, knots in zip(call.arguments, layout.knots[call.function], strict=True):
            if argument.has(axis.symbol):
                places, lengths = knots.places[1:], 4 * np.diff(knots.places)
                is_spot = (low <= places) & (places <= high) & (lengths < BROAD * (high - low))
                spots += map(Spot, places[is_spot].tolist(), lengths[is_spot].tolist())
    return tuple(spots)
