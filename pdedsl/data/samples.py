"""Checked values, put in the order that Observations promises."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.errors import InputError

# Imaginary parts below this share of the largest value are rounding left by an FFT.
_ROUNDING = 1e-4
_MOST_VALUES = 500_000_000
# As a share of the largest value.
_LEAST_LEVEL = 1e-3

Place = Callable[[int], str]


@dataclass(frozen=True)
class Records:
    """One field's measurements in any order; every array has one entry for each."""

    signal: np.ndarray
    time: np.ndarray
    position: np.ndarray
    value: np.ndarray
    std: np.ndarray | None

    def along(self, axes: list[int], is_repeated: bool) -> Records:
        """With only these axes. A long table may repeat each value in the rows of all places along the others."""
        rows = np.column_stack([self.signal, self.time, self.position[:, axes], self.value.real])
        kept = np.flatnonzero(~np.isnan(self.value))
        kept = kept[np.sort(np.unique(rows[kept], axis=0, return_index=True)[1])] if is_repeated else kept
        std = None if self.std is None else self.std[kept]
        return Records(self.signal[kept], self.time[kept], self.position[kept][:, axes], self.value[kept], std)


def checked(values: np.ndarray, place: Place, allow_complex: bool = False, allow_gaps: bool = True) -> np.ndarray:
    """Double precision, copied only if it was not. `place` describes an index into the flattened array."""
    refuse(np.isinf(values), place, "the value is infinite; a gap is NaN or an empty cell")
    if not allow_gaps:
        refuse(np.isnan(values), place, "coordinates and input fields cannot have gaps")
    if allow_complex:
        return values.astype(complex, copy=False)
    if values.dtype.kind == "c":
        limit = _ROUNDING * np.fmax.reduce(abs(values), axis=None, initial=0)
        refuse(abs(values.imag) > limit, place, "the value is complex, but the family is real (no 1j in its equation)")
        return values.real.astype(float)
    return values.astype(float, copy=False)


def check_deviations(std: np.ndarray, values: np.ndarray, place: Place) -> None:
    refuse(~(std >= 0) & ~np.isnan(values), place, "the standard deviation of a measured value is missing or negative")


def refuse(wrong: np.ndarray, place: Place, cause: str) -> None:
    if wrong.any():
        raise InputError(f"{place(int(wrong.argmax()))}: {cause}")


def distinct_points(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique(axis=0, return_inverse=True), which is ten times slower."""
    order = np.lexsort(positions.T[::-1]) if positions.size else np.arange(len(positions))
    ordered = positions[order]
    new = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    index = np.empty(len(order), int)
    index[order] = np.cumsum(new) - 1
    return ordered[new], index


def from_rows(
    axes: Sequence[str],
    times: np.ndarray,
    positions: np.ndarray,
    values: Mapping[str, np.ndarray],
    std: Mapping[str, np.ndarray],
    paired: bool,
) -> Observations:
    """Arrays are (signal, sample), over every time at every position, or over the pairs of the two."""
    times, frame = np.unique(times, return_inverse=True)
    points, point = distinct_points(positions)
    key = frame * len(points) + point if paired else (frame[:, None] * len(points) + point).ravel()
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable")
        key = key[order]
        values, std = ({name: array.take(order, axis=1) for name, array in group.items()} for group in (values, std))
    frame, point = np.divmod(key, len(points))
    return Observations(tuple(axes), times, points, frame, point, values, std)


def from_records(axes: Sequence[str], signals: int, fields: Mapping[str, Records]) -> Observations:
    """The union of all fields' and signals' samples, with NaN where one lacks a sample."""
    times, frame = np.unique(np.concatenate([r.time for r in fields.values()]), return_inverse=True)
    points, point = distinct_points(np.concatenate([r.position for r in fields.values()]))
    pairs, pair = np.unique(frame * len(points) + point, return_inverse=True)
    ends = np.cumsum([len(records.value) for records in fields.values()])
    pair_of = dict(zip(fields, np.split(pair, ends[:-1]), strict=True))
    repeat_of = {name: repeat_number(pair_of[name] * signals + fields[name].signal) for name in fields}

    replicates = np.zeros(len(pairs), int)
    for name in fields:
        np.maximum.at(replicates, pair_of[name], repeat_of[name] + 1)
    first, count = np.cumsum(replicates) - replicates, int(replicates.sum())
    require_room(signals, count)

    def spread(name: str, column: np.ndarray) -> np.ndarray:
        array = np.full((signals, count), np.nan, column.dtype)
        array[fields[name].signal, first[pair_of[name]] + repeat_of[name]] = column
        return array

    values = {name: spread(name, records.value) for name, records in fields.items()}
    std = {name: spread(name, records.std) for name, records in fields.items() if records.std is not None}
    frame, point = np.divmod(np.repeat(pairs, replicates), len(points))
    return Observations(tuple(axes), times, points, frame, point, values, std)


def proportional_level(values: np.ndarray) -> np.ndarray:
    """What noise in proportion follows, along the last axis.

    Near 0 it stops falling, or one sample would decide all.
    """
    size = abs(values)
    return np.fmax(size, _LEAST_LEVEL * np.fmax.reduce(size, axis=-1, keepdims=True))


def require_room(signals: int, samples: int) -> None:
    if signals * samples > _MOST_VALUES:
        raise InputError(
            f"{signals} signals that share so few times and points ({samples} in all) do not fit in memory; "
            "split the file, or take part of it with --rows"
        )


def count_replicates(observations: Observations) -> int:
    return int(np.count_nonzero((np.diff(observations.frame) == 0) & (np.diff(observations.point) == 0)))


def differ_smoothly(values: np.ndarray) -> bool:
    """Whether the rows of (row, sample) depart from their mean in a pattern of over a fifth of the data's spread."""
    present = np.ma.masked_invalid(values.real)
    departure = present - present.mean(axis=0)
    products = (departure[:, 1:] * departure[:, :-1]).compressed()
    return len(products) >= 20 and products.mean() > max(0.5 * departure.var(), 0.2**2 * present.var())


def repeat_number(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal keys came before it."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    number = np.empty(len(keys), int)
    number[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return number
