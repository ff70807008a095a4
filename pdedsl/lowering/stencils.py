"""Grid symbols and exact finite-difference weights."""

from __future__ import annotations

from functools import cache

import sympy as sp

from pdedsl.language.calculus import Apply

Offset = tuple[sp.Rational, ...]
HALF = sp.Rational(1, 2)
# Keeps a denominator from being 0.
TINY = sp.Float(1e-300)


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


def place_name(axis: int) -> str:
    """No family can name a function so."""
    return f"@{axis}"


def place(axis: int, even: sp.Expr) -> Apply:
    """Where a node or a face of a graded axis lies, from where it would lie on an even one."""
    return Apply.of(place_name(axis), [even])


class Size(sp.Function):
    """The absolute value of a real number. SymPy's own would look for an imaginary part, and differentiate that too."""

    is_real = is_nonnegative = True

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return abs(value) if value.is_number else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 2 * step(self.args[0]) - 1

    def _eval_evalf(self, precision: int) -> None:
        return None


def step(value: sp.Expr) -> sp.Expr:
    """1 where the value is positive, and else 0. Unlike a choice, it may stand inside another choice's condition."""
    return sp.Integer(bool(value > 0)) if value.is_number else sp.Heaviside(value, evaluate=False)


def rebuilt(node: sp.Basic, parts: list[sp.Basic]) -> sp.Basic:
    """The node with other parts. SymPy would take long to simplify extremes and choices, and gain nothing."""
    is_plain = isinstance(node, sp.Max | sp.Min | sp.Abs | sp.Piecewise | sp.Heaviside) and not all(
        part.is_number for part in parts
    )
    return node.func(*parts, **({"evaluate": False} if is_plain else {})) if parts else node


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
