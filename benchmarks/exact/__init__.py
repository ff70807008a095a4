"""Drawn problems whose solutions are known without pdedsl. `hard_solves.py` runs them."""

from collections.abc import Callable
from dataclasses import dataclass

from exact import conservation, coupled, degenerate, layers, radial, switches
from exact.dice import Dice

GROUPS = (switches, layers, conservation, degenerate, coupled, radial)
KINDS = {make.__name__: make for group in GROUPS for make in group.KINDS}


@dataclass(frozen=True)
class Problem:
    """`exact(t, *coordinates)` takes arrays that broadcast, and gives one for each field. A steady kind ignores t."""

    kind: str
    text: str
    exact: Callable


def kind_of(seed):
    return list(KINDS)[seed % len(KINDS)]


def draw(seed):
    kind = kind_of(seed)
    return Problem(kind, *KINDS[kind](Dice(seed)))
