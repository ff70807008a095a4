"""Signals that are read or made a part at a time, so that they need not fit in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdedsl.data.observations import Observations

# Values in one part, and the most that are handled whole.
PART_VALUES = 2**22
WHOLE_VALUES = 2**26


def split_evenly(signals: int, pieces: int) -> list[range]:
    return [range(k * signals // pieces, (k + 1) * signals // pieces) for k in range(pieces)]


def part_ranges(signals: int, values_per_signal: float) -> list[range]:
    return split_evenly(signals, min(signals, math.ceil(signals * max(1, values_per_signal) / PART_VALUES)))


def leading_signals(signals: int, values_per_signal: int) -> int:
    """How many signals stand for all of them where a standard deviation is measured."""
    return min(signals, max(1, WHOLE_VALUES // values_per_signal))


def as_index(rows: np.ndarray) -> np.ndarray | slice:
    """Ascending rows as a slice where they run on, which reads faster and copies nothing."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else rows


@dataclass(frozen=True)
class Stream:
    """`load` gives the signals with these ascending numbers. All of them share their times and points."""

    signals: int
    load: Callable[[np.ndarray], Observations]

    @classmethod
    def of(cls, data: Observations) -> Stream:
        return cls(data.signals, lambda rows: data.select_signals(as_index(rows)))

    @cached_property
    def head(self) -> Observations:
        """The first few signals, which show the times and points."""
        return self.read(range(min(self.signals, 4)))

    @property
    def values_per_signal(self) -> int:
        return self.head.values_per_signal

    @property
    def fits_in_memory(self) -> bool:
        return self.signals * self.values_per_signal <= WHOLE_VALUES

    def read(self, rows: range | None = None) -> Observations:
        return self.load(np.arange(self.signals) if rows is None else np.arange(rows.start, rows.stop))

    def sample(self) -> Observations:
        """All signals if they fit in memory, and otherwise the first part."""
        return self.read() if self.fits_in_memory else next(self.parts())

    def parts(self) -> Iterator[Observations]:
        return map(self.read, part_ranges(self.signals, self.values_per_signal))

    def select(self, rows: range) -> Stream:
        return Stream(len(rows), lambda inner: self.load(inner + rows.start))

    def map(self, change: Callable[[Observations, np.ndarray], Observations]) -> Stream:
        """`change` takes the signals and their numbers."""
        return replace(self, load=lambda rows: change(self.load(rows), rows))
