"""Finds the switches and the narrow peaks of formulas along one coordinate, before anything is solved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.errors import InputError
from pdedsl.language.calculus import Apply
from pdedsl.lowering.landmarks import Landmarks
from pdedsl.solve.parameters import Layout

SEEDS = 129
_SPLIT = 16
# Samples follow a height or a phase once it changes by less than this from one to the next.
_FOLLOWED = 0.5
_MOST_SAMPLES = 5_000_000
_NUMBERS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Features:
    """Ascending places. A switch or a pole has the width 0."""

    places: np.ndarray
    widths: np.ndarray


def distinct_rows(marks: Landmarks, layout: Layout, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signals that differ in what the landmarks depend on, and which of those each signal is like."""
    names = {symbol.name for formula in marks.formulas for symbol in formula.free_symbols}
    columns = [parameters[:, part] for name, part in layout.slices.items() if name in names]
    if not columns or all((column == column[0]).all() for column in columns):
        return np.zeros(1, int), np.zeros(len(parameters), int)
    _, first, like = np.unique(np.hstack(columns), axis=0, return_index=True, return_inverse=True)
    return first, like.ravel()


def find_features(
    marks: Landmarks,
    name: str,
    seeds: np.ndarray,
    layout: Layout,
    parameters: np.ndarray,
    probes: Mapping[str, np.ndarray],
) -> list[Features]:
    """For each signal, along the coordinate `name` over the span of `seeds`. The other coordinates take the values of
    the `probes`.
    """
    calls = {call for formula in marks.formulas for call in formula.atoms(Apply)}
    for call in calls:
        for argument, knots in zip(call.arguments, layout.knots[call.function], strict=True):
            if argument.has(sp.Symbol(name, real=True)):
                seeds = np.union1d(seeds, knots.places.clip(seeds[0], seeds[-1]))
    used = {symbol.name for formula in marks.formulas for symbol in formula.free_symbols}
    others = {other: line[None, :, None] for other, line in probes.items() if other in used and other != name}
    count = max((line.size for line in others.values()), default=1)
    found = []
    for part in np.array_split(parameters, 1 + len(parameters) * count * len(seeds) // _NUMBERS_AT_ONCE):
        if len(part):
            found += _zoom(marks, name, np.tile(seeds, (len(part), count, 1)), layout.unpack(part, 2) | others)
    return found


@np.errstate(all="ignore")
def _zoom(marks: Landmarks, name: str, samples: np.ndarray, known: Mapping[str, Any]) -> list[Features]:
    """Splits the intervals that may hide something, until none does. `samples` is (signal, probe, sample)."""
    evaluate, low, high = numpy_function(marks.formulas), samples[0, 0, 0], samples[0, 0, -1]
    # Near 0 numbers lie ever closer, so a share of the first gap ends the search there.
    floor = 1e-14 * np.diff(samples[0, 0]).min()
    while True:
        values = iter([np.broadcast_to(value, samples.shape) for value in evaluate({**known, name: samples})])
        gaps, heights, phases = ([next(values) for _ in kind] for kind in (marks.switches, marks.heights, marks.phases))
        widths = np.diff(samples)
        suspect = np.zeros(widths.shape, bool)
        for phase in phases:
            suspect |= abs(np.diff(phase)) > _FOLLOWED
        for gap in gaps:
            suspect |= _crossings(gap)
        for height in (*heights, *(-np.log(abs(gap)) for gap in gaps)):
            peaks, falls = _peaks(height)
            steep = peaks & (falls > _FOLLOWED) & np.isfinite(height)
            suspect |= steep[..., :-1] | steep[..., 1:]
        is_open = widths > np.maximum(2 * np.spacing(abs(samples[..., 1:])), floor)
        count = (suspect & is_open).sum(axis=2).max()
        if not count:
            return _collected(samples, gaps, heights)
        if samples.shape[2] + _SPLIT * count > _MOST_SAMPLES:
            raise InputError(f"a formula switches or peaks too often for {name} from {low:g} to {high:g} to follow it")
        # Every row gains as many samples; those that need fewer split their widest intervals.
        chosen = np.argpartition(np.where(suspect & is_open, -np.inf, -widths), count - 1)[..., :count]
        starts, spans = (np.take_along_axis(array, chosen, 2)[..., None] for array in (samples, widths))
        added = starts + spans * np.arange(1, _SPLIT) / _SPLIT
        samples = np.sort(np.concatenate([samples, added.reshape(*samples.shape[:2], -1)], axis=2))


def _crossings(gap: np.ndarray) -> np.ndarray:
    """The intervals over which the sign changes, or becomes 0."""
    return abs(np.diff(np.sign(gap))) > 0


def _peaks(height: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples with no higher neighbour and a clearly lower one, and how far that lies below them."""
    padded = np.concatenate([height[..., 1:2], height, height[..., -2:-1]], axis=-1)
    before, after = padded[..., :-2], padded[..., 2:]
    falls = height - np.minimum(before, after)
    return (height >= before) & (height >= after) & (falls > 1e-6), falls


def _widths(samples: np.ndarray, height: np.ndarray, peaks: tuple[np.ndarray, ...]) -> np.ndarray:
    """The distance over which each peak falls by about 1, from ever farther samples; infinite if it never does."""
    *row, at = peaks
    widths, reach = np.full(len(at), np.inf), 1
    while reach < 2 * samples.shape[2] and np.isinf(widths).any():
        for other in ((at - reach).clip(0), (at + reach).clip(max=samples.shape[2] - 1)):
            fall, distance = height[peaks] - height[*row, other], abs(samples[peaks] - samples[*row, other])
            # A peak that not even the closest samples could follow is a pole.
            width = distance / np.sqrt(fall) * (reach > 1 or fall <= _FOLLOWED)
            widths = np.where(np.isinf(widths) & (fall > _FOLLOWED / 2), width, widths)
        reach *= 2
    return widths


def _collected(samples: np.ndarray, gaps: list[np.ndarray], heights: list[np.ndarray]) -> list[Features]:
    # A peak is kept apart from a switch or a pole at its place, as a beam on the axis of a cylinder is from 1/r.
    peaks, breaks = np.full((2, *samples.shape), np.inf)
    for height in heights:
        where = np.nonzero(_peaks(height)[0])
        own = _widths(samples, height, where)
        peaks[where] = np.minimum(peaks[where], np.where(own > 0, own, np.inf))
        breaks[where] = np.where(own == 0, 0, breaks[where])
    for gap in gaps:
        breaks[..., 1:][_crossings(gap)] = 0
    widths = np.stack([peaks, breaks])
    kind, signal, probe, sample = np.nonzero(np.isfinite(widths))
    places, found = samples[signal, probe, sample], widths[kind, signal, probe, sample]
    order = np.lexsort((places, signal))
    cuts = np.searchsorted(signal[order], np.arange(1, len(samples)))
    return list(map(Features, np.split(places[order], cuts), np.split(found[order], cuts)))
