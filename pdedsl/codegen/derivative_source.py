"""Prints the tangent and the adjoint of a scheme's kernels, in the same loops and with the same arguments.

`base` is the state with its ghosts set, and `u` is a change of it or its weights. After all lanes' parameters come
their changes or weights, and then scratch; `fixed` has a second half for those of what `prepare` computes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import sympy as sp

from pdedsl.codegen.numba_source import NumbaSource, Writer
from pdedsl.codegen.numbers import lift_numbers
from pdedsl.codegen.printer import indent
from pdedsl.codegen.spline_source import Piece, spline_function, spline_name
from pdedsl.codegen.sum_source import SumLoops
from pdedsl.language.calculus import Apply
from pdedsl.lowering.chain import Chain
from pdedsl.lowering.closures import Closure
from pdedsl.lowering.scheme import Scheme
from pdedsl.lowering.stencils import Local, Tap
from pdedsl.lowering.sums import Sum

# Cells add to each other's weights, which no vector can do. So this many are put aside, and added tap by tap.
_RUN = 256
_PRODUCT = """@jit
def product(one, other):
    return one*other if (one != 0.0) & (other != 0.0) else 0.0

"""
_ADD_RUN = """@numba.njit
def add_run(source, first, target, to, count):
    for cell in range(count):
        target[to + cell] += source[first + cell]

"""


@lru_cache(maxsize=64)
def derivative_source(scheme: Scheme, adjoint: bool, varied: frozenset[str], sampled: frozenset[str]) -> NumbaSource:
    """By the state, and by the constants and functions that are `varied`."""
    writer = (_Adjoint if adjoint else _Tangent)(*lift_numbers(scheme), sampled, varied)
    source = writer.write()
    return replace(source, rows=2 * source.rows, volumes=2 * source.volumes, scratch=_RUN * writer.put_aside)


def _text(code: str) -> Local:
    return Local(code, real=True)


class _Derivative(Writer):
    state, keeps_pieces, put_aside = "base", False, 0

    def __init__(
        self, scheme: Scheme, numbers: tuple[float, ...], sampled: frozenset[str], varied: frozenset[str]
    ) -> None:
        super().__init__(scheme, numbers, False, False, sampled)
        self.varied, self.stored = varied, dict[sp.Expr, str]()

    def helpers(self) -> list[str]:
        return [_PRODUCT]

    def chain(self, formulas: Sequence[sp.Expr]) -> Chain:
        def is_varied(source: sp.Expr) -> bool:
            if isinstance(source, Apply):
                return source.function in self.varied
            is_constant = type(source) is sp.Symbol and source.name in self.varied
            return is_constant or isinstance(source, Tap) or source in self.stored

        return Chain(formulas, is_varied)

    def varied_among(self, places: dict[sp.Expr, str]) -> dict[sp.Expr, str]:
        """Where the changes or weights of those values lie that vary."""
        return {
            value: place.replace("fixed[", "fixed[extent + ")
            for value, place in places.items()
            if any(type(symbol) is sp.Symbol and symbol.name in self.varied for symbol in value.free_symbols)
        }

    def place_of(self, source: sp.Expr) -> str:
        """Of the change or the weight of a tap, a constant or a stored value."""
        if isinstance(source, Tap):
            return f"u[{self.index(source)}]"
        return self.stored.get(source) or f"parameters[lanes*size + own + {self.constants.index(source.name)}]"

    def cell(self, rates: list[sp.Expr], places: dict[sp.Expr, str]) -> list[str]:
        symbols = self.hoisted | self.moments
        self.stored = {symbols[value]: place for value, place in self.varied_among(places).items()}
        loads = [f"{symbols[value].name} = {place}" for value, place in places.items()]
        return ["j = row + column", *loads, *["own = int(fixed[column])"] * any(rate.has(Apply) for rate in rates)]

    def steps(self, assignments: Sequence[tuple[sp.Symbol, sp.Expr]]) -> list[str]:
        return [f"{symbol.name} = {self.printer.doprint(value)}" for symbol, value in assignments]

    def ghost_values(self, closure: Closure) -> tuple[list[str], list[str], list[sp.Expr]]:
        """Lines that set the ghosts, and the places and formulas of the fills.

        At its fixed point a Newton update does not depend on the ghosts, so one more of them has the right derivative.
        """
        lines = ["own = lane*size", *self.own_constants([value for _, value in closure.update])]
        lines += self.printer.solve_closure(closure) if closure.iterations > 1 else []
        fills = [value.xreplace(dict(closure.update)) for _, value in closure.fills]
        return lines, [self.place_of(tap) for tap, _ in closure.fills], fills


class _Tangent(_Derivative):
    purposes = (
        "Computes once what depends on neither the state nor time, and its change.",
        "Sets the changes of the ghost nodes.",
        "out = dt * the change of the rate.",
    )

    def changes(self, targets: Sequence[str], formulas: Sequence[sp.Expr], factor: str = "") -> list[str]:
        def change(source: sp.Expr) -> sp.Expr:
            return _text(self.call(source, "lanes*size + own") if isinstance(source, Apply) else self.place_of(source))

        steps, results = self.chain(formulas).tangent(change)
        pairs = zip(targets, results, strict=True)
        return self.steps(steps) + [f"{target} = {factor}({self.printer.doprint(value)})" for target, value in pairs]

    def store(self, places: dict[sp.Expr, str]) -> list[str]:
        varied = self.varied_among(places)
        return super().store(places) + self.changes(list(varied.values()), list(varied))

    def now(self, places: dict[sp.Expr, str]) -> list[str]:
        lines, varied = super().now(places), self.varied_among({v: places[v] for v in self.moments if v in places})
        if varied:
            names = [f"change{k}" for k in range(len(varied))]
            lane = ["own = lane*size", *self.own_constants(list(varied)), *self.changes(names, list(varied))]
            lane += ["for column in range(lane, width, lanes):", *indent(map("{} = {}".format, varied.values(), names))]
            lines += ["for lane in range(lanes):", *indent(lane)]
        return lines

    def advance(
        self, rates: list[sp.Expr], scalars: list[sp.Expr], places: dict[sp.Expr, str], pieces: list[Piece]
    ) -> list[str]:
        body = self.cell(rates, places)
        body += self.changes([f"rate{k}" for k in range(len(rates))], rates, "dt*")
        body += [f"out[j + {k}*volume] = rate{k}" for k in range(len(rates))]
        return self.by_rows(scalars, places, ["for column in range(width):", *indent(body)])

    def closure(self, closure: Closure) -> list[str]:
        lines, targets, fills = self.ghost_values(closure)
        return lines + self.changes(targets, fills)

    def sums(self, entries: tuple[Sum, ...]) -> list[str]:
        lines = []
        for entry in entries:
            term = ["own = lane*size", *self.own_constants([entry.term]), *self.changes(["term"], [entry.term])]
            lines += SumLoops(self.scheme, entry).forward(term)
        return lines


class _Adjoint(_Derivative):
    purposes = (
        "Computes what depends on neither the state nor time, and hands its weights on to the parameters.",
        "Hands the weights of the ghost nodes on to what they were set from.",
        "Adds to out the derivative of dt * the rate weighted by u.",
    )

    def __init__(
        self, scheme: Scheme, numbers: tuple[float, ...], sampled: frozenset[str], varied: frozenset[str]
    ) -> None:
        super().__init__(scheme, numbers, sampled, varied)
        self.weighed: set[tuple[str, tuple[int, ...]]] = set()

    def helpers(self) -> list[str]:
        splines = [spline_function(*call, call[0] in self.sampled, adjoint=True) for call in sorted(self.weighed)]
        return [*super().helpers(), _ADD_RUN, *(line for lines in splines for line in lines)]

    def add(self, source: sp.Expr, weight: sp.Expr) -> str:
        if not isinstance(source, Apply):
            return f"{self.place_of(source)} += {self.printer.doprint(weight)}"
        self.weighed.add((source.function, source.orders))
        call = self.call(source, "lanes*size + own").removesuffix(")").partition("(")[2]
        return f"{spline_name(source.function, source.orders, adjoint=True)}({call}, {self.printer.doprint(weight)})"

    def hand_on(self, places: Sequence[str], formulas: Sequence[sp.Expr], clears: bool = True) -> list[str]:
        """From the weights in these places, which were set by these formulas."""
        lines = [f"weight{k} = {place}" for k, place in enumerate(places)] + [f"{p} = 0.0" for p in places if clears]
        steps, weights = self.chain(formulas).adjoint([_text(f"weight{k}") for k in range(len(places))])
        return lines + self.steps(steps) + [self.add(*pair) for pair in weights.items()]

    def store(self, places: dict[sp.Expr, str]) -> list[str]:
        varied = self.varied_among(places)
        return super().store(places) + self.hand_on(list(varied.values()), list(varied))

    def advance(
        self, rates: list[sp.Expr], scalars: list[sp.Expr], places: dict[sp.Expr, str], pieces: list[Piece]
    ) -> list[str]:
        body = ["column = run + cell", *self.cell(rates, places)]
        body += [f"weight{k} = dt*u[j + {k}*volume]" for k in range(len(rates))]
        steps, weights = self.chain(rates).adjoint([_text(f"weight{k}") for k in range(len(rates))])
        body += self.steps(steps) + [self.add(*pair) for pair in weights.items() if isinstance(pair[0], Apply)]
        run = ["column = run", "j = row + run"]
        for source in (source for source in weights if not isinstance(source, Apply)):
            aside, self.put_aside = f"2*lanes*size + {_RUN * self.put_aside}", self.put_aside + 1
            body.append(f"parameters[{aside} + cell] = {self.printer.doprint(weights[source])}")
            array, _, index = self.place_of(source).removesuffix("]").partition("[")
            run.append(f"add_run(parameters, {aside}, {'out' if array == 'u' else array}, {index}, count)")
        run = [f"count = min({_RUN}, width - run)", "for cell in range(count):", *indent(body), *run]
        lines = self.by_rows(scalars, places, [f"for run in range(0, width, {_RUN}):", *indent(run)])
        if varied := self.varied_among({value: places[value] for value in self.moments if value in places}):
            totals = [f"total{k}" for k in range(len(varied))]
            gather = [line for pair in zip(totals, varied.values(), strict=True) for line in _moved(*pair)]
            lane = [
                *(f"{total} = 0.0" for total in totals),
                "for column in range(lane, width, lanes):",
                *indent(gather),
            ]
            lane += ["own = lane*size", *self.own_constants(list(varied)), *self.hand_on(totals, list(varied), False)]
            lines += ["for lane in range(lanes):", *indent(lane)]
        return lines

    def close(self) -> list[str]:
        scheme = self.scheme
        lines = self.sums(scheme.readings)
        lines += [line for axis in reversed(range(self.last + 1)) for line in self.ghosts_along(axis)]
        lines = self.in_turns(lines)
        return ["if dt > 0.0:", *indent(self.sums(scheme.outputs)), *lines] if scheme.outputs else lines

    def wrap(self, ghost: str, node: str) -> list[str]:
        return _moved(node, ghost)

    def closure(self, closure: Closure) -> list[str]:
        lines, targets, fills = self.ghost_values(closure)
        return lines + self.hand_on(targets, fills)

    def sums(self, entries: tuple[Sum, ...]) -> list[str]:
        lines = []
        for entry in reversed(entries):
            term = ["own = lane*size", *self.own_constants([entry.term]), *self.hand_on(["term"], [entry.term], False)]
            lines += SumLoops(self.scheme, entry).backward(term)
        return lines


def _moved(target: str, source: str) -> list[str]:
    return [f"{target} += {source}", f"{source} = 0.0"]
