"""Grid symbols and exact finite-difference weights."""

from __future__ import annotations

from functools import cache

import sympy as sp

Offset = tuple[sp.Rational, ...]
HALF = sp.Rational(1, 2)


class Tap(sp.Symbol):
    """A state's value some nodes away from the current one. The name holds both: u|1|0."""

    @classmethod
    def of(cls, state: str, offset: tuple[int, ...]) -> Tap:
        return cls("|".join([state, *map(str, offset)]), real=True)

    @property
    def state(self) -> str:
        return self.name.split("|")[0]

    @property
    def offset(self) -> tuple[int, ...]:
        return tuple(map(int, self.name.split("|")[1:]))


class Geometry(sp.Symbol):
    """A number that describes the grid: `spacing`, `low` or `high` of an axis."""

    @classmethod
    def of(cls, kind: str, axis: int) -> Geometry:
        return cls(f"{kind}{axis}", **({"positive": True} if kind == "spacing" else {"real": True}))


class Local(sp.Symbol):
    """A temporary of generated code. We choose its name, so it prints as it is."""


@cache
def weights(nodes: tuple[sp.Rational, ...], at: sp.Rational, derivative: int) -> tuple[sp.Rational, ...]:
    """Weights of the polynomial through the nodes, at unit spacing."""
    return tuple(sp.finite_diff_weights(derivative, list(nodes), at)[derivative][-1])


@cache
def centred(derivative: int, accuracy: int, staggered: bool) -> tuple[tuple[sp.Rational, sp.Rational], ...]:
    """(shift, weight) of the narrowest symmetric stencil; a staggered one has shifts of 1/2, 3/2, ..."""
    if staggered:
        reach = (derivative + accuracy) // 2
        nodes = tuple(k + HALF for k in range(-reach, reach))
    else:
        reach = (derivative + accuracy - 1) // 2 if derivative else 0
        nodes = tuple(map(sp.Integer, range(-reach, reach + 1)))
    return tuple((node, w) for node, w in zip(nodes, weights(nodes, sp.S.Zero, derivative), strict=True) if w)


def shifted(offset: Offset, axis: int, by: sp.Rational) -> Offset:
    return (*offset[:axis], offset[axis] + by, *offset[axis + 1 :])


def is_stencil(node: sp.Basic) -> bool:
    """Whether it is a sum of one state's taps, weighted by plain numbers."""
    taps = [term.as_coeff_Mul()[1] for term in node.args] if node.is_Add else []
    return bool(taps) and all(isinstance(tap, Tap) and tap.state == taps[0].state for tap in taps)
