"""Formulas as elementary steps with their slopes, through which the chain rule runs either way.

Differentiating a whole upwinded rate by each of its taps would give expressions many times as long as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import sympy as sp

from pdedsl.language.calculus import Apply
from pdedsl.lowering.stencils import TINY, Geometry, Local, Size, rebuilt, step

Assignments = list[tuple[Local, sp.Expr]]


class Product(sp.Function):
    """0 if either factor is, though the other be infinite, as in the branch that a choice did not take."""

    is_real = True


class Chain:
    """The sources are the symbols that vary, and the calls of functions that do. `is_varied` says which those are."""

    def __init__(self, formulas: Iterable[sp.Expr], is_varied: Callable[[sp.Expr], bool]) -> None:
        self.is_varied, self.values = is_varied, dict[Local, sp.Expr]()
        self.slopes, self._names = dict[Local, list[tuple[sp.Expr, sp.Expr]]](), dict[sp.Basic, sp.Basic]()
        self.results = [self._named(formula) for formula in formulas]

    def tangent(self, change: Callable[[sp.Expr], sp.Expr]) -> tuple[Assignments, list[sp.Expr]]:
        """How the results change, given the `change` of each source."""
        changes = {value: Local(f"d{value.name}", real=True) for value in self.slopes}

        def of(part: sp.Expr) -> sp.Expr:
            return changes[part] if part in changes else change(part) if self._varies(part) else sp.S.Zero

        steps = [(changes[v], sp.Add(*[_times(of(p), slope) for p, slope in own])) for v, own in self.slopes.items()]
        results = list(map(of, self.results))
        calls = [part for own in self.slopes.values() for part, _ in own if isinstance(part, Apply)]
        return self._needed(steps, [*results, *calls]), results

    def adjoint(self, weights: Sequence[sp.Expr]) -> tuple[Assignments, dict[sp.Expr, sp.Expr]]:
        """The derivative by each source of the sum of the results times these weights."""
        terms, steps = dict[sp.Expr, list[sp.Expr]](), Assignments()
        for result, weight in zip(self.results, weights, strict=True):
            if self._varies(result):
                terms.setdefault(result, []).append(weight)
        for value in (value for value in reversed(self.slopes) if value in terms):
            steps.append((Local(f"d{value.name}", real=True), sp.Add(*terms.pop(value))))
            for part, slope in self.slopes[value]:
                terms.setdefault(part, []).append(_times(steps[-1][0], slope))
        sums = {source: sp.Add(*own) for source, own in terms.items()}
        return self._needed(steps, [*sums, *sums.values()]), sums

    def _needed(self, steps: Assignments, results: Iterable[sp.Expr]) -> Assignments:
        used, kept = set().union(*(result.free_symbols for result in results)), []
        for symbol, value in reversed([*self.values.items(), *steps]):
            if symbol in used:
                kept.append((symbol, value))
                used |= value.free_symbols
        return kept[::-1]

    def _varies(self, part: sp.Expr) -> bool:
        return part in self.slopes or (part not in self.values and not part.is_number and self.is_varied(part))

    def _named(self, node: sp.Basic) -> sp.Basic:
        if not node.args or (isinstance(node, sp.Expr) and node.is_number):
            return node
        if node not in self._names:
            flat = self._flattened(node)
            self._names[node] = self._step(flat) if isinstance(flat, sp.Expr) and flat.args else flat
        return self._names[node]

    def _flattened(self, node: sp.Basic) -> sp.Basic:
        if isinstance(node, Apply):
            return Apply(node.args[0], *map(self._named, node.arguments), *node.orders)
        if isinstance(node, sp.Max | sp.Min) and len(node.args) > 2:
            return rebuilt(node, [self._named(node.args[0]), self._named(rebuilt(node, list(node.args[1:])))])
        return rebuilt(node, list(map(self._named, node.args)))

    def _step(self, flat: sp.Expr) -> sp.Expr:
        if flat.is_number:
            return flat
        value = Local(f"v{len(self.values)}", real=True)
        self.values[value] = flat
        if slopes := [(part, slope) for part, slope in self._slopes_of(flat, value) if slope != 0]:
            self.slopes[value] = slopes
        return value

    def _slopes_of(self, flat: sp.Expr, value: Local) -> list[tuple[sp.Expr, sp.Expr]]:
        if isinstance(flat, Apply):
            slopes = [(part, flat.fdiff(k)) for k, part in enumerate(flat.arguments, 2) if self._varies(part)]
            return slopes + [(flat, sp.S.One)] * self.is_varied(flat)
        if isinstance(flat, sp.Piecewise):
            return [(part, _is_chosen(flat, k)) for k, (part, _) in enumerate(flat.args) if self._varies(part)]
        if isinstance(flat, sp.Max | sp.Min):
            # A tie goes to the fixed one: the root of a state that is held at 0 has no slope there.
            first, second = sorted(flat.args, key=self._varies)
            is_second = step((second - first) * (1 if isinstance(flat, sp.Max) else -1))
            return [pair for pair in ((first, 1 - is_second), (second, is_second)) if self._varies(pair[0])]
        # SymPy may have merged a number into a part, so that it is no single symbol.
        parts = sorted(filter(self._varies, flat.free_symbols), key=str)
        return [(part, _slope(flat, part).xreplace({flat: value})) for part in parts]


def _is_chosen(choice: sp.Piecewise, branch: int) -> sp.Expr:
    return sp.Piecewise(*[(sp.Integer(k == branch), test) for k, (_, test) in enumerate(choice.args)], evaluate=False)


def _slope(flat: sp.Expr, part: sp.Symbol) -> sp.Expr:
    if isinstance(flat, sp.Heaviside | sp.sign):
        return sp.S.Zero
    if isinstance(flat, sp.Abs):
        return Size(flat.args[0]).diff(part)
    if flat.is_Pow:
        base, power = flat.args
        by_power = power.diff(part) * flat * sp.log(sp.Max(base, TINY, evaluate=False)) if power.has(part) else 0
        return base.diff(part) * power * base ** (power - 1) + by_power
    return flat.diff(part)


def _times(change: sp.Expr, slope: sp.Expr) -> sp.Expr:
    is_finite = all(isinstance(symbol, Geometry) for symbol in slope.free_symbols)
    return change * slope if is_finite else Product(change, slope)
