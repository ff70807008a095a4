"""A steady scheme on one grid: its residual and its exact Jacobian, printed from the discretised form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.errors import InputError
from pdedsl.language.calculus import Apply, Jet, at_zero, has_derivative, without_deltas
from pdedsl.language.family import Family
from pdedsl.language.posedness import coefficient
from pdedsl.lowering.closures import Closure
from pdedsl.lowering.scheme import discretise
from pdedsl.lowering.stencils import Geometry, Local, Size, Tap, step
from pdedsl.lowering.system import System, as_real, lower
from pdedsl.lowering.transport import waves_along
from pdedsl.solve.backends.memory import require_memory
from pdedsl.solve.space.grading import Gradings
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.splines import Spline
from pdedsl.solve.steady.inputs import Inputs, Nodal
from pdedsl.solve.steady.stencil import Entry, Stencil

# For each closure, the derivative of each filled tap by each inner tap, along that end.
_Links = dict[Closure, dict[tuple[Tap, Tap], np.ndarray]]


class Equations:
    """States are (signal, state, *grid). Rows carry their node's share of a cell, which keeps diffusion symmetric."""

    def __init__(
        self,
        family: Family,
        counts: tuple[int, ...],
        formulas: Mapping[str, sp.Expr] | None = None,
        gradings: Gradings = (),
    ) -> None:
        self.family, self.grid, self.lowered = family, Grid(family.axes, counts, gradings), lower(family, formulas)
        self.conductivities = _conductivities(self.lowered)
        calls = {call for value in self.conductivities for call in value.atoms(Apply)}
        self.rough = frozenset(call.function for call in calls if not call.has(Jet))
        # Upwinding of first order keeps a linear equation linear, and acts only where advection dominates.
        self.is_advected = any(waves_along(as_real(self.lowered), axis) for axis in range(len(counts)))
        accuracy = 1 if self.is_advected else 2
        self.scheme = discretise(self.lowered, accuracy, self.is_advected, self.rough, graded=self.grid.graded)
        self.system, self.parts = self.scheme.system, self.scheme.system.parts
        for k, (axis, count) in enumerate(zip(family.axes, counts, strict=True)):
            if count < (fewest := max(3, self.scheme.fewest_nodes(k))):
                raise InputError(f"{axis.name} has {count} nodes, but its stencils need {fewest}")
        self.shape = (len(self.parts), *counts)
        require_memory(100 * len(self.parts) * self.grid.size, f"a grid of {self.grid.size:,} nodes")
        self.live, self.share = np.ones(self.shape, bool), np.ones(self.shape)
        for closure in self.scheme.closures:
            end = (slice(None), *_layer(closure.axis, -closure.side)[1:])
            self.share[end] /= 1 if family.axes[closure.axis].centred else 2
            for name in closure.pinned:
                self.live[end][self.parts.index(name)] = False
        self.share *= self.live * (self.grid.volumes / math.prod(self.grid.spacings) if self.grid.graded else 1)
        self._taps = _taps(self.scheme.rates)
        self._slopes = _slopes(tuple(enumerate(self.scheme.rates)))
        # A rate that switches at a level of the state has constant slopes too.
        tests = [test for formula in self.system.formulas for test in formula.atoms(sp.Rel)]
        self.is_linear = not any(part.has(Tap, Jet) for part in (*self._slopes.values(), *tests)) and all(
            not slope.has(Tap) and closure.iterations < 2
            for closure in self.scheme.closures
            for slope in _fill_slopes(closure).values()
        )

    def values(self, inputs: Inputs) -> dict[str, Any]:
        """What the printed NumPy functions look up, apart from the state."""
        values: dict[str, Any] = dict(self.grid.lookups)
        for k, axis in enumerate(self.grid.axes):
            values |= {f"#spacing{k}": self.grid.spacings[k], f"#low{k}": axis.ends[0], f"#high{k}": axis.ends[1]}
        for name, value in inputs.items():
            is_nodal = name in self._along and not isinstance(value, Spline)
            values[name] = Nodal(np.asarray(value), self.grid, self._along[name], self._crossed) if is_nodal else value
        return values

    @cached_property
    def _along(self) -> dict[str, tuple[int, ...]]:
        symbols = [axis.symbol for axis in self.grid.axes]
        calls = {call for formula in self.system.formulas for call in formula.atoms(Apply)}
        spatial = [call for call in calls if all(free <= set(symbols) for free in _free(call))]
        return {call.function: tuple(symbols.index(*free) for free in _free(call)) for call in spatial}

    @cached_property
    def _crossed(self) -> frozenset[tuple[int, int]]:
        ends = set()
        for condition in self.system.conditions:
            slopes = [jet for jet in condition.residual.atoms(Jet) if jet.along]
            if slopes and at_zero(condition.residual, slopes) != 0:
                ends.add((self.family.axis_names.index(condition.axis), condition.side))
        return frozenset(ends)

    @cached_property
    def _divisors(self) -> tuple[sp.Expr, ...]:
        powers = [power for state in self.system.states for power in state.rate.atoms(sp.Pow)]
        powers = [power for power in powers if not (power.exp.is_Integer and power.exp > 0)]
        return tuple({power.base for power in powers if power.base.has(Jet) and not has_derivative(power.base)})

    def divisors(self, u: np.ndarray, inputs: Inputs) -> list[np.ndarray]:
        """The functions of the state that the equations divide by or take a root of, each as (signal, *grid)."""
        if not self._divisors:
            return []
        values = self.values(inputs) | self.grid.mesh | dict(zip(self.parts, u.swapaxes(0, 1), strict=True))
        return [np.broadcast_to(value, u[:, 0].shape) for value in numpy_function(self._divisors)(values)]

    def padded(self, u: np.ndarray, inputs: Inputs) -> np.ndarray:
        """`u` with the ghosts and boundary nodes that its conditions imply."""
        return self._pad(u, self.values(inputs), None)

    def recorded(self, u: np.ndarray, inputs: Inputs) -> np.ndarray:
        """`padded`, followed by the outputs."""
        values, arrays = self.values(inputs), self.padded(u, inputs)
        for entry in self.scheme.outputs:
            (term,) = evaluator((entry.term,))(values | self._tap_values(arrays, _taps((entry.term,))))
            term = np.broadcast_to(term, u[:, 0].shape)
            for k, (span, ghosts) in enumerate(zip(entry.spans, self.scheme.ghosts, strict=True), 1):
                widths = [(ghosts, ghosts) if other == k else (0, 0) for other in range(term.ndim)]
                if span != "each":
                    term = term.sum(k, keepdims=True) if span == "all" else term.take([-(span == "last")], k)
                elif self.grid.axes[k - 1].periodic:
                    term = np.pad(term, widths, "wrap")
                else:
                    term = np.pad(term, widths, "reflect", reflect_type="odd")
            arrays = np.concatenate([arrays, np.broadcast_to(term, arrays[:, 0].shape)[:, None]], axis=1)
        return arrays

    def on_nodes(self, u: np.ndarray, inputs: Inputs) -> np.ndarray:
        inside = (slice(None), slice(None), *(slice(ghosts, -ghosts) for ghosts in self.scheme.ghosts))
        return self.padded(u, inputs)[inside]

    def residual(self, u: np.ndarray, inputs: Inputs) -> np.ndarray:
        values = self.values(inputs)
        values |= self._tap_values(self._pad(u, values, None))
        return self._rows(evaluator(self.scheme.rates)(values), len(u))

    @np.errstate(invalid="ignore")
    def linearise(self, u: np.ndarray, inputs: Inputs) -> tuple[Stencil, np.ndarray]:
        """A and r such that A @ step = r is Newton's step. Rows are signed to make the diagonal positive."""
        values, states = self.values(inputs), range(len(self.parts))
        links: _Links = {}
        values |= self._tap_values(self._pad(u, values, links))
        results = evaluator((*self.scheme.rates, *self._slopes.values()))(values)
        keys = [(row, self.parts.index(tap.state), tap.offset) for row, tap in self._slopes]
        slopes = dict(zip(keys, results[len(states) :], strict=True))
        centre, shape = (0,) * len(self.grid.axes), (len(u), *self.grid.counts)
        centres = [np.broadcast_to(slopes.setdefault((k, k, centre), np.zeros(1)), shape) for k in states]
        sign = np.stack([np.where(c.sum(tuple(range(1, c.ndim)), keepdims=True) < 0, -1.0, 1.0) for c in centres], 1)
        scale = sign * self.share
        weights = {key: slope * scale[:, key[0]] for key, slope in slopes.items()}
        for key, weight in weights.items():
            np.copyto(weight, 0, where=~self.live[key[0]])  # A formula may be singular on the boundary.
            if not self.is_linear:
                np.copyto(weight, 0, where=np.isnan(weight))  # As the slope of abs(u_x)^0.5*u_x is at 0.
        for closure in reversed(links):
            self._fold(weights, closure, links[closure])
        for k in states:
            np.copyto(weights[k, k, centre], 1, where=~self.live[k])
        return Stencil(weights, u.shape), -sign * self._rows(results[: len(states)], len(u))

    def signed_residual(self, u: np.ndarray, inputs: Inputs) -> np.ndarray:
        return self.linearise(u, inputs)[1]

    def _rows(self, rates: Iterable[np.ndarray], signals: int) -> np.ndarray:
        rows = np.zeros((signals, *self.shape))
        for k, rate in enumerate(rates):
            np.multiply(rate, self.share[k], out=rows[:, k], where=self.live[k])
        return rows

    def _tap_values(self, padded: np.ndarray, taps: tuple[Tap, ...] | None = None) -> dict[str, np.ndarray]:
        values = {}
        for tap in self._taps if taps is None else taps:
            spans = zip(self.scheme.ghosts, tap.offset, self.grid.counts, strict=True)
            window = (slice(None), *(slice(ghosts + k, ghosts + k + count) for ghosts, k, count in spans))
            values[tap.name] = padded[:, self.scheme.inputs.index(tap.state)][window]
        return values

    def _pad(self, u: np.ndarray, values: dict[str, Any], links: _Links | None) -> np.ndarray:
        values = dict(values)
        for k, (axis, ghosts) in enumerate(zip(self.grid.axes, self.scheme.ghosts, strict=True)):
            index = np.arange(-ghosts, self.grid.counts[k] + ghosts)
            u = u.take(index, k + 2, mode="wrap")
            for closure in self.scheme.closures:
                if closure.axis == k:
                    self._close(u, closure, dict(values), links)
            # Later axes close over this one's ghosts too, which fills the corners.
            line = (self.grid.even[k][0] + index * self.grid.spacings[k]).clip(*axis.ends)
            values[axis.name] = line.reshape(1, *[1] * k, -1, *[1] * (len(self.grid.axes) - k - 1))
        return u

    def _node(self, closure: Closure, tap: Tap) -> int:
        return closure.side * (self.grid.counts[closure.axis] - 1) + tap.offset[closure.axis]

    def _close(self, u: np.ndarray, closure: Closure, values: dict[str, Any], links: _Links | None) -> None:
        def layer(tap: Tap) -> np.ndarray:
            index = self._node(closure, tap) + self.scheme.ghosts[closure.axis]
            return u[:, self.parts.index(tap.state)][_layer(closure.axis, index)]

        values |= {
            tap.name: layer(tap)
            for tap in _taps(tuple(v for _, v in (*closure.guess, *closure.update, *closure.fills)))
        }
        for assignments in (closure.guess, *[closure.update] * closure.iterations):
            results = evaluator(tuple(value for _, value in assignments))(values)
            values |= {f"#{ghost.name}": result for (ghost, _), result in zip(assignments, results, strict=True)}
        if links is not None:
            slopes = _fill_slopes(closure)
            links[closure] = dict(zip(slopes, evaluator(tuple(slopes.values()))(values), strict=True))
        results = evaluator(tuple(value for _, value in closure.fills))(values)
        for (tap, _), result in zip(closure.fills, results, strict=True):
            layer(tap)[...] = result

    def _fold(self, weights: dict[Entry, np.ndarray], closure: Closure, links: Mapping[tuple[Tap, Tap], Any]) -> None:
        """The chain rule: moves each weight on a filled node to the inner nodes that it was filled from."""
        axis = closure.axis
        for (filled, _), (row, column, offset) in itertools.product(closure.fills, list(weights)):
            node = self._node(closure, filled) - offset[axis]
            if self.parts[column] != filled.state or not 0 <= node < self.grid.counts[axis]:
                continue
            layer = weights[row, column, offset][_layer(axis, node)]
            if not layer.any():
                continue
            moved, layer[...] = layer.copy(), 0
            for (target, source), slope in links.items():
                if target == filled:
                    reach = (*offset[:axis], self._node(closure, source) - node, *offset[axis + 1 :])
                    key = (row, self.parts.index(source.state), reach)
                    if key not in weights:
                        weights[key] = np.zeros_like(weights[row, column, offset])
                    weights[key][_layer(axis, node)] += moved * self._at_offset(slope, offset, axis)

    def _at_offset(self, slope: Any, offset: tuple[int, ...], closed: int) -> Any:
        """A closure's derivative where each row reads it. Axes before the closed one still have their ghosts."""
        for k, size in enumerate(np.shape(slope)[1:]):
            if size > 1:
                index = np.arange(self.grid.counts[k]) + offset[k] + self.scheme.ghosts[k] * (k < closed)
                slope = slope.take(index, k + 1, mode="wrap")
        return slope


@lru_cache(maxsize=256)
def evaluator(formulas: tuple[sp.Expr, ...]) -> Callable[[Mapping[str, Any]], tuple[np.ndarray, ...]]:
    """A NumPy function that looks up grid numbers and ghosts too, under names that no family can use."""
    ours = {
        s: sp.Symbol(f"#{s.name}", **s.assumptions0) for formula in formulas for s in formula.atoms(Geometry, Local)
    }
    return numpy_function(tuple(formula.xreplace(ours) for formula in formulas))


def _free(call: Apply) -> list[set[sp.Symbol]]:
    return [argument.free_symbols for argument in call.arguments]


def _layer(axis: int, index: int) -> tuple[slice, ...]:
    return (*[slice(None)] * (axis + 1), slice(index, index + 1 or None))


@lru_cache(maxsize=64)
def _conductivities(system: System) -> tuple[sp.Expr, ...]:
    """The factors of each state's own second derivatives."""
    pairs = itertools.product(system.states, system.axes)
    products = [sp.factor_terms(coefficient(state.rate, state.name, axis.name, 2)) for state, axis in pairs]
    return tuple(dict.fromkeys(factor for product in products for factor in sp.Mul.make_args(product)))


@lru_cache(maxsize=256)
def _taps(formulas: tuple[sp.Expr, ...]) -> tuple[Tap, ...]:
    return tuple(sorted(reduce(set.union, (formula.atoms(Tap) for formula in formulas), set()), key=str))


@lru_cache(maxsize=256)
def _slopes(formulas: tuple[tuple[Any, sp.Expr], ...]) -> dict[tuple[Any, Tap], sp.Expr]:
    pairs = [(key, tap, formula) for key, formula in formulas for tap in _taps((formula,))]
    return {(key, tap): without_deltas(_untied(formula).diff(tap)) for key, tap, formula in pairs}


@lru_cache(maxsize=256)
def _untied(formula: sp.Expr) -> sp.Expr:
    """Where a flux's candidates tie, as at a level state, their extreme takes the slope of the first and not 0."""

    def chosen(extreme: sp.Max | sp.Min) -> sp.Expr:
        way, (first, *others) = 1 if isinstance(extreme, sp.Max) else -1, extreme.args
        if not others[1:]:
            return first + step(way * (others[0] - first)) * (others[0] - first)
        rest = extreme.func(*others, evaluate=False)
        return first + step(way * (rest - first)) * (chosen(rest) - first)

    formula = formula.replace(sp.Abs, Size)
    extremes = formula.atoms(sp.Max, sp.Min)
    return formula.xreplace({e: chosen(e) for e in extremes if all(argument.has(Tap) for argument in e.args)})


@lru_cache(maxsize=256)
def _fill_slopes(closure: Closure) -> dict[tuple[Tap, Tap], sp.Expr]:
    # At its fixed point a Newton update does not depend on the ghosts, so one more of them has the right derivative.
    return _slopes(tuple((tap, value.xreplace(dict(closure.update))) for tap, value in closure.fills))
