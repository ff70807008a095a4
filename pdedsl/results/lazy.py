"""A sequence whose items are built when they are read. A million results then cost a few arrays, not many objects."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

Item = TypeVar("Item")


class Lazy(Sequence[Item]):
    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._numbers, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        numbers = self._numbers[index]
        return list(map(self._make, numbers)) if isinstance(numbers, range) else self._make(numbers)

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._numbers)

    def __repr__(self) -> str:
        return f"[{', '.join([*map(repr, self[:10]), *['...'] * (len(self) > 10)])}]"


def chained(parts: Sequence[Sequence[Item]]) -> Lazy[Item]:
    firsts = [0, *accumulate(map(len, parts))]

    def make(number: int) -> Item:
        part = bisect_right(firsts, number) - 1
        return parts[part][number - firsts[part]]

    return Lazy(firsts[-1], make)
