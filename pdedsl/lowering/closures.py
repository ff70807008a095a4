"""Ghost values that make stencils near an end satisfy the boundary conditions.

Near an end each state is a polynomial through some inner nodes and one ghost for each of its conditions. The
conditions fix those ghosts, and the polynomial gives any further ones. Offsets count from the outermost node.
"""

from __future__ import annotations

from dataclasses import dataclass

import sympy as sp

from pdedsl.errors import InputError
from pdedsl.language.calculus import Jet, at_zero, derivative_order, pointwise, without_deltas
from pdedsl.language.family import Condition
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import HALF, Geometry, Local, Tap, place, shifted, weights
from pdedsl.lowering.system import System
from pdedsl.lowering.transport import reflections

NEWTON_STEPS = 8
Assignments = tuple[tuple[sp.Symbol, sp.Expr], ...]


@dataclass(frozen=True)
class Closure:
    """Assign `guess`, then `update` (all at once) `iterations` times, then `fills`."""

    axis: int
    side: int
    guess: Assignments
    update: Assignments
    iterations: int
    fills: Assignments
    # States whose outermost node lies on the boundary and is set by a condition.
    pinned: tuple[str, ...]
    # How many nodes inward the fills read.
    depth: int


@dataclass(frozen=True)
class _Polynomial:
    nodes: tuple[sp.Integer, ...]
    values: tuple[sp.Symbol, ...]

    def at(self, position: sp.Rational, derivative: int = 0) -> sp.Expr:
        if derivative >= len(self.nodes):
            return sp.S.Zero
        return sp.Add(*[w * v for w, v in zip(weights(self.nodes, position, derivative), self.values, strict=True)])


def is_mirror(system: System, axis: int, side: int) -> bool:
    """Whether the solution continues past this end as its own reflection."""
    name, symbol = system.axes[axis].name, system.axes[axis].symbol
    here = [c for c in system.conditions if (c.axis, c.side) == (name, side)]
    if any(2 * sum(c.field == s.name for c in here) != system.order(s.name, name) for s in system.states):
        return False

    def odd(formula: sp.Expr) -> list[Jet]:
        return [jet for jet in formula.atoms(Jet) if jet.along.count(name) % 2]

    if any(at_zero(c.residual, odd(c.residual)) != 0 for c in here):
        return False
    rates = [pointwise(state.rate) for state in system.states]
    return all(not r.has(symbol) and sp.expand(r - r.xreplace({j: -j for j in odd(r)})) == 0 for r in rates)


def close_end(system: System, differences: Differences, axis: int, side: int, ghosts: int, upwind: int) -> Closure:
    """`upwind` is the order of the upwinding, or 0 without any."""
    centred, inward, accuracy = int(system.axes[axis].centred), 1 - 2 * side, differences.accuracy

    def tap(state: str, index: int) -> Tap:
        return Tap.of(state, shifted((0,) * len(system.axes), axis, inward * index))

    if is_mirror(system, axis, side):
        mirrored = [(tap(s.name, -k), tap(s.name, k - centred)) for s in system.states for k in range(1, ghosts + 1)]
        return Closure(axis, side, (), (), 0, tuple(mirrored), (), ghosts + 1)

    name = system.axes[axis].name
    here = [c for c in system.conditions if (c.axis, c.side) == (name, side)]
    polynomials: dict[str, _Polynomial] = {}
    mirrored_by = reflections(system, axis, side) if upwind else {}
    guess, fills, pinned, depth = [], [], [], 0
    for number, state in enumerate(system.states):
        own = [condition for condition in here if condition.field == state.name]
        first = int(not centred and any(map(_sets_value, own)))
        order = system.order(state.name, name)
        inner = max(len(own) + (not centred), order - len(own)) if own else max(order + 1, 2)
        inner += 3 * (accuracy - 2) // 2
        unknown = [Local(f"ghost{number}_{k}", real=True) for k in range(len(own))]
        nodes = [*range(first - 1, first - 1 - len(own), -1), *range(first, first + inner)]
        values = [*unknown, *(tap(state.name, k) for k in nodes[len(own) :])]
        polynomial = polynomials[state.name] = _Polynomial(tuple(map(sp.Integer, nodes)), tuple(values))
        guess += [(symbol, tap(state.name, first)) for symbol in unknown]
        if sign := mirrored_by.get(state.name):
            # Twice the value on the wall, which for cells is the sum of the first ghost and the first node.
            twice = (polynomial.at(-sp.S.One) + tap(state.name, 0) if centred else 2 * polynomial.at(sp.S.Zero)) * int(
                sign < 0
            )
            fills += [(tap(state.name, 0), polynomial.at(sp.S.Zero))] * first
            fills += [(tap(state.name, -k), twice + sign * tap(state.name, k - centred)) for k in range(1, ghosts + 1)]
            inner = max(inner, ghosts + 1)
        elif upwind and not own and order == 1 and (not state.algebraic or upwind == 1):
            slope = _outflow_slope(*(tap(state.name, k) for k in range(3))) if upwind > 1 else 0
            fills += [(tap(state.name, -k), tap(state.name, 0) + k * slope) for k in range(1, ghosts + 1)]
            inner = 3
        else:
            fills += [(tap(state.name, k), polynomial.at(sp.Integer(k))) for k in range(first - 1, -ghosts - 1, -1)]
        pinned += [state.name] * first
        depth = max(depth, first + inner)

    def at_position(condition: Condition, position: sp.Rational, local: dict[str, _Polynomial]) -> sp.Expr:
        jets = condition.residual.atoms(Jet)
        spacing = inward * Geometry.of("spacing", axis)
        end = Geometry.of("high" if side else "low", axis) + (position + HALF * centred) * spacing
        beside = Geometry.of("high" if side else "low", axis) + spacing / 2
        if axis in differences.graded:
            beside = place(axis, beside)
            end, spacing = place(axis, end), place(axis, end + spacing / 2) - place(axis, end - spacing / 2)
        values = {jet: local[jet.field].at(position, len(jet.along)) / spacing ** len(jet.along) for jet in jets}
        others = {system.axes[k].symbol: place(k, system.axes[k].symbol) for k in differences.graded}
        # A layer that ends on the boundary is still the material there.
        materials = {test for state in system.states for test in state.rate.atoms(sp.Rel) if not test.has(Jet)}
        inside = {test: test.xreplace(others | {system.axes[axis].symbol: beside}) for test in materials}
        return condition.residual.xreplace(values | inside | others | {system.axes[axis].symbol: end})

    def discretise(condition: Condition) -> sp.Expr:
        is_flux = condition.kind == "no flux" and all(len(jet.along) < 2 for jet in condition.residual.atoms(Jet))
        if centred or accuracy > 2 or not is_flux or condition.residual.is_Symbol:
            return at_position(condition, -HALF * centred, polynomials)
        # A node on the boundary owns half a cell: mass is conserved if the fluxes on its two faces cancel.
        lines = [
            {n: _Polynomial((k, k + 1), (p.at(k), p.at(k + 1))) for n, p in polynomials.items()}
            for k in (-sp.S.One, sp.S.Zero)
        ]
        return at_position(condition, -HALF, lines[0]) + at_position(condition, HALF, lines[1])

    update, iterations = _solve([discretise(condition) for condition in here], [symbol for symbol, _ in guess])
    return Closure(
        axis, side, tuple(guess) if iterations > 1 else (), update, iterations, tuple(fills), tuple(pinned), depth
    )


def _outflow_slope(last: Tap, second: Tap, third: Tap) -> sp.Expr:
    """The gentler of the last two differences, cut so that neither a front nor a nearly dry cell overshoots."""
    outer, inner = last - second, second - third
    rise = sp.Max(sp.Min(outer, inner, abs(last), evaluate=False), 0, evaluate=False)
    return rise + sp.Min(sp.Max(outer, inner, -abs(last), evaluate=False), 0, evaluate=False)


def _sets_value(condition: Condition) -> bool:
    return condition.kind == "regular" or derivative_order(condition.residual, condition.field, condition.axis) == 0


def _solve(residuals: list[sp.Expr], ghosts: list[Local]) -> tuple[Assignments, int]:
    """The solution where the conditions are linear in the ghosts, and otherwise a Newton step."""
    if not ghosts:
        return (), 0
    vector = sp.Matrix(residuals)
    jacobian = without_deltas(vector.jacobian(ghosts))
    linear = not jacobian.has(*ghosts)
    try:
        step = jacobian.LUsolve(vector.xreplace(dict.fromkeys(ghosts, sp.S.Zero)) if linear else vector)
    except ValueError:
        raise InputError("the boundary conditions at one end are not independent of each other") from None
    update = tuple((ghost, (0 if linear else ghost) - change) for ghost, change in zip(ghosts, step, strict=True))
    return update, 1 if linear else NEWTON_STEPS
