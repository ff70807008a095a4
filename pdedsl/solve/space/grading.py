"""Uneven spacing along an axis, as a smooth map from an even one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Away from a fine spot, the length that a cell must resolve grows by at most this many times the distance.
_GROWTH = 2.0

# (2, place): ascending places, and a length at each.
Lengths = np.ndarray
NO_LENGTHS = np.zeros((2, 0))


@dataclass(frozen=True, eq=False)
class Grading:
    """Cells are in proportion to `lengths`, which are linear between the ascending `places`."""

    places: np.ndarray
    lengths: np.ndarray

    @classmethod
    def resolving(cls, span: tuple[float, float], spots: Lengths, profile: Lengths, periodic: bool) -> Grading:
        """For a solution that changes over some lengths at single `spots`, and over others all along a `profile`."""
        (low, high), (places, lengths) = span, np.hstack([spots, profile[:, :1], profile[:, -1:]])
        if periodic:
            places, lengths = np.concatenate([places + k * (high - low) for k in (-1, 0, 1)]), np.tile(lengths, 3)
        order = np.argsort(places)
        places, lengths = places[order], _limited(places[order], lengths[order])
        # Between two spots the lengths rise from both, and meet at a ridge.
        ridges = (places[1:] + places[:-1] + np.diff(lengths) / _GROWTH) / 2
        at = np.unique(np.concatenate([places, ridges, profile[0], np.linspace(low, high, 17)]).clip(low, high))
        after = np.searchsorted(places, at).clip(0, len(places) - 1)
        found = np.minimum(*(lengths[k] + _GROWTH * abs(at - places[k]) for k in (after, (after - 1).clip(0))))
        if profile.size:
            found = _limited(at, np.minimum(found, np.interp(at, profile[0], profile[1], np.inf, np.inf)))
        return cls(at, np.minimum(found, (high - low) / 3))

    @cached_property
    def _passed(self) -> np.ndarray:
        """How many lengths lie before each place."""
        rises = np.diff(self.lengths) / self.lengths[:-1]
        shrink = np.divide(np.log1p(rises), rises, out=np.ones_like(rises), where=rises != 0)
        return np.append(0, np.cumsum(np.diff(self.places) / self.lengths[:-1] * shrink))

    @property
    def total(self) -> float:
        """The axis's extent in its own lengths, which the number of cells follows."""
        return float(self._passed[-1])

    @property
    def gain(self) -> float:
        """How many times as many cells an even grid would need."""
        return float((self.places[-1] - self.places[0]) / self.lengths.min() / self.total)

    @cached_property
    def _slopes(self) -> np.ndarray:
        slopes = np.diff(self.lengths) / np.diff(self.places)
        return np.where(slopes == 0, 1e-30, slopes)

    def place(self, share: np.ndarray) -> np.ndarray:
        """Where that share of the cells ends."""
        passed = share * self.total
        k = np.clip(np.searchsorted(self._passed, passed, "right") - 1, 0, len(self.places) - 2)
        return (
            self.places[k] + self.lengths[k] * np.expm1(self._slopes[k] * (passed - self._passed[k])) / self._slopes[k]
        )

    def share(self, place: np.ndarray) -> np.ndarray:
        """The inverse of `place`."""
        place = np.clip(place, self.places[0], self.places[-1])
        k = np.clip(np.searchsorted(self.places, place, "right") - 1, 0, len(self.places) - 2)
        within = np.log1p(self._slopes[k] * (place - self.places[k]) / self.lengths[k]) / self._slopes[k]
        return (self._passed[k] + within) / self.total

    def length_at(self, place: np.ndarray) -> np.ndarray:
        return np.interp(place, self.places, self.lengths)


def _limited(places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The largest lengths that are at most these and grow no faster than allowed."""
    limited, rises = lengths.tolist(), (_GROWTH * np.diff(places)).tolist()
    for k, rise in enumerate(rises):
        limited[k + 1] = min(limited[k + 1], limited[k] + rise)
    for k, rise in reversed(list(enumerate(rises))):
        limited[k] = min(limited[k], limited[k + 1] + rise)
    return np.array(limited)


# For each axis its grading, or None where it is even. No entries mean that all are even.
Gradings = tuple[Grading | None, ...]
