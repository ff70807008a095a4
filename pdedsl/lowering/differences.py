"""Replaces derivatives by differences."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import sympy as sp

from pdedsl.language.calculus import Apply, Diff, Jet, has_derivative
from pdedsl.language.family import Axis
from pdedsl.lowering.stencils import HALF, TINY, Geometry, Offset, Tap, centred, place, rebuilt, shifted, step


@dataclass(frozen=True)
class Differences:
    """Along a `graded` axis the coordinate counts nodes evenly, `place` says where they lie, and the order is 2."""

    axes: tuple[Axis, ...]
    accuracy: int
    # Functions whose values may jump, as measured input fields do.
    rough: frozenset[str] = frozenset()
    graded: frozenset[int] = frozenset()

    def at(
        self, node: sp.Basic, offset: Offset, conducts: int | None = None, known: Mapping[sp.Symbol, sp.Expr] = {}
    ) -> sp.Basic:
        """The expression `offset` nodes away. `conducts` is the axis of the flux in which it multiplies a slope.

        Symbols in `known` take those values as they are.
        """
        symbols = [axis.symbol for axis in self.axes]
        if node in known:
            return known[node]
        if isinstance(node, Jet):
            return self._jet(node, offset)
        if node in symbols:
            return self.position(symbols.index(node), offset)
        if isinstance(node, Diff):
            return self._flux(node, symbols.index(node.args[1]), offset)
        if conducts is not None and self._is_rough(node):
            left, right = (self.at(node, shifted(offset, conducts, by)) for by in (-HALF, HALF))
            return _in_series(HALF, left, right)
        if isinstance(node, sp.Piecewise) and node.has(*symbols):
            return self._layers(node, offset, conducts is not None, known)
        if isinstance(node, sp.Mul) and conducts is None and has_derivative(node):
            conducts = next((axis for axis, shift in enumerate(offset) if not shift.is_Integer), None)
            return sp.Mul(*[self.at(a, offset, None if has_derivative(a) else conducts, known) for a in node.args])
        inner = conducts if isinstance(node, sp.Mul) else None
        return rebuilt(node, [self.at(argument, offset, inner, known) for argument in node.args])

    def position(self, axis: int, offset: Offset) -> sp.Expr:
        even = self.axes[axis].symbol + offset[axis] * Geometry.of("spacing", axis)
        return place(axis, even) if axis in self.graded else even

    def width(self, axis: int, offset: Offset) -> sp.Expr:
        """Of the cell around a node, or between the two nodes around a face."""
        if axis not in self.graded:
            return Geometry.of("spacing", axis)
        return self.position(axis, shifted(offset, axis, HALF)) - self.position(axis, shifted(offset, axis, -HALF))

    def past_end(self, axis: int, face: Offset, side: int) -> sp.Expr:
        """Positive on the face at that end, or beyond it."""
        spacing = Geometry.of("spacing", axis)
        position = self.axes[axis].symbol + face[axis] * spacing
        return (position - Geometry.of("high", axis) if side else Geometry.of("low", axis) - position) + spacing / 4

    def _is_rough(self, node: sp.Basic) -> bool:
        """Whether it is a rough function, or a conductivity made from one, as 1 + 17*mask."""
        is_whole = isinstance(node, Apply) or not (node.has(Jet, sp.Dummy) or node.is_Mul)
        return is_whole and any(call.function in self.rough for call in node.atoms(Apply))

    def _jet(self, jet: Jet, offset: Offset) -> sp.Expr:
        orders = [jet.along.count(axis.name) for axis in self.axes]
        for axis in (axis for axis in sorted(self.graded) if orders[axis]):
            rest = Jet.of(jet.field, [name for name in jet.along if name != self.axes[axis].name])
            return self._graded(lambda there, rest=rest: self._jet(rest, there), axis, orders[axis], offset, True)
        stencils = [centred(k, self.accuracy, not at.is_Integer) for k, at in zip(orders, offset, strict=True)]
        terms = [
            math.prod(w for _, w in nodes)
            * Tap.of(jet.field, tuple(o + s for o, (s, _) in zip(offset, nodes, strict=True)))
            for nodes in itertools.product(*stencils)
        ]
        factor, total = sp.Add(*terms).primitive()
        return sp.Mul(factor, *[Geometry.of("spacing", axis) ** -k for axis, k in enumerate(orders)], total)

    def _graded(self, value: Callable[..., sp.Expr], axis: int, order: int, offset: Offset, at_nodes: bool) -> sp.Expr:
        """A derivative as differences of differences, of a value that may be known only `at_nodes`."""
        if not order:
            return value(offset)
        lands_on_nodes = (offset[axis] + HALF * order).is_Integer
        reach = HALF if lands_on_nodes or not at_nodes else sp.S.One
        ahead, behind = shifted(offset, axis, reach), shifted(offset, axis, -reach)
        if reach == 1 and order > 1:
            sides = (self._graded(value, axis, order, shifted(offset, axis, by), True) for by in (HALF, -HALF))
            return sum(sides) / 2
        high, low = (self._graded(value, axis, order - 1, there, at_nodes) for there in (ahead, behind))
        return (high - low) / (self.position(axis, ahead) - self.position(axis, behind))

    def _flux(self, node: Diff, axis: int, offset: Offset) -> sp.Expr:
        inner, _, order = node.args
        if axis in self.graded:
            return self._graded(lambda there: self.at(inner, there), axis, int(order), offset, False)
        on_faces = bool(order % 2) and (self.accuracy == 2 or has_derivative(inner) or not offset[axis].is_Integer)
        stencil = centred(int(order), self.accuracy, on_faces)
        total = sp.Add(*[weight * self.at(inner, shifted(offset, axis, by)) for by, weight in stencil])
        return total / Geometry.of("spacing", axis) ** order

    def _layers(
        self, node: sp.Piecewise, offset: Offset, harmonic: bool, known: Mapping[sp.Symbol, sp.Expr]
    ) -> sp.Expr:
        """Mixes materials by their share of a cell, which keeps second order wherever the interface lies."""
        (first, condition), *others = node.args
        yes = self.at(first, offset, None, known)
        if not others:
            return yes
        rest = sp.Piecewise(*others)
        no = self.at(rest, offset, 0 if harmonic and rest.is_Piecewise else None, known)
        if condition.has(Jet, sp.Dummy) or not condition.has(*(axis.symbol for axis in self.axes)):
            return sp.Piecewise((yes, self.at(condition, offset, None, known)), (no, True))
        share = self._share(condition, offset).xreplace(self._kept_inside(offset))
        mixed = _in_series(share, yes, no) if harmonic else share * yes + (1 - share) * no
        return sp.Piecewise((yes, share >= 1), (no, share <= 0), (mixed, True), evaluate=False)

    def _kept_inside(self, face: Offset) -> dict[sp.Symbol, sp.Expr]:
        """Moves a face on the boundary to the cell beside it, as what a formula says beyond the end is no material."""
        moved = {}
        for k, axis in enumerate(self.axes):
            if not axis.periodic and not face[k].is_Integer:
                spacing = Geometry.of("spacing", k)
                low, high = (Geometry.of(end, k) - face[k] * spacing for end in ("low", "high"))
                inside = sp.Min(axis.symbol, high - spacing / 2, evaluate=False)
                moved[axis.symbol] = sp.Max(inside, low + spacing / 2, evaluate=False)
        return moved

    def _share(self, condition: sp.Basic, offset: Offset) -> sp.Expr:
        """Of the cell in which the condition holds. It may pass 0 and 1."""
        if isinstance(condition, sp.And):
            # The two faces of a layer each cut their part off a cell, even if both lie inside it.
            layers: dict[frozenset[sp.Symbol], sp.Expr] = {}
            for part in condition.args:
                along = frozenset(axis.symbol for axis in self.axes if part.has(axis.symbol))
                layers[along] = layers.get(along, 1) - 1 + sp.Min(self._share(part, offset), 1, evaluate=False)
            return sp.Min(*layers.values(), evaluate=False)
        if isinstance(condition, sp.Or):
            return 1 - self._share(sp.And(*map(sp.Not, condition.args)), offset)
        inside = (
            condition.gts - condition.lts if hasattr(condition, "lts") else sp.Integer(isinstance(condition, sp.Ne))
        )
        slopes = [self.at(abs(inside.diff(a.symbol)), offset) * self.width(k, offset) for k, a in enumerate(self.axes)]
        if sum(slopes) == 0:
            return step(self.at(inside, offset))
        middles = {
            self.position(k, offset): self.position(k, shifted(offset, k, HALF)) - self.width(k, offset) / 2
            for k in self.graded
        }
        return HALF + self.at(inside, offset).xreplace(middles) / (sum(slopes) + TINY)


def _in_series(share: sp.Expr, first: sp.Expr, second: sp.Expr) -> sp.Expr:
    """The conductivity of two layers, one after the other."""
    return first * second / (share * second + (1 - share) * first + TINY)
