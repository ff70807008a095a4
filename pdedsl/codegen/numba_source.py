"""Prints a scheme as loops for numba.

A block of signals is one flat array, (state, *padded grid, lane). The innermost loop runs over the last axis and the
lanes together, so it vectorises for one signal as for many. `grid` holds HEADER, then PER_AXIS for each axis,
then for each function its place among the parameters and PER_ARGUMENT numbers for each argument, then the
lifted numbers, and last the tables: the places of graded axes, and those of inputs' samples.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from pdedsl.codegen.cubic import cubic_source
from pdedsl.codegen.hoisting import Moment, gathered, hoist, hoist_moments, scaled
from pdedsl.codegen.numbers import lift_numbers
from pdedsl.codegen.printer import Printer, identifier, indent, with_definitions
from pdedsl.codegen.spline_source import (
    HELPERS,
    PER_ARGUMENT,
    PER_PIECE,
    PIECE,
    SAMPLES,
    Piece,
    spline_function,
    spline_name,
)
from pdedsl.codegen.sum_source import SumLoops
from pdedsl.language.calculus import TIME, Apply
from pdedsl.lowering.closures import Closure
from pdedsl.lowering.scheme import Scheme
from pdedsl.lowering.stencils import Geometry, Local, Tap, place_name
from pdedsl.lowering.sums import Sum

ARGUMENTS = "u, base, out, dt, t, fixed, parameters, grid"
# A wide kernel covers the rows from `begin` to `stop` of the first axis.
HEADER = ("lanes", "size", "begin", "stop")
# `table` is where in `grid` the place of a graded axis's low end stands, among those of its nodes and faces.
PER_AXIS = ("n", "first", "spacing", "low", "high", "table")
# What `close` takes in place of dt: to leave the readings as they are, and to fill in the outputs too.
KEEP_READINGS, WITH_OUTPUTS = -1.0, 1.0
_STEP = Geometry("dt", positive=True)
# Python's own would not vectorise.
_EXTREMES = """@jit
def larger(one, other):
    return one if one > other else other


@jit
def smaller(one, other):
    return one if one < other else other

"""


@dataclass(frozen=True)
class NumbaSource:
    text: str
    # How many arrays `prepare` fills, over one row of the grid and over all of it.
    rows: int
    volumes: int
    numbers: tuple[float, ...]
    # The room that it needs after the parameters.
    scratch: int = 0


@lru_cache(maxsize=64)
def numba_source(
    scheme: Scheme, euler: bool = False, wide: bool = False, lifted: bool = True, sampled: frozenset[str] = frozenset()
) -> NumbaSource:
    """With `euler`, `advance` is one FTCS step of the `dt` that `prepare` was given, and reads no `base`.

    `wide` kernels take one lane, keep its constants in registers, and cover only some rows. The `sampled`
    functions are cubics between their own samples, and the others splines on even knots.
    """
    return Writer(*(lift_numbers(scheme) if lifted else (scheme, ())), euler, wide, sampled).write()


class Writer:
    # The array that taps read, and whether cells keep their piece of a spline.
    state, keeps_pieces = "u", True
    purposes = (
        "Computes once what depends on neither the state nor time.",
        "Sets the ghost nodes of u from the boundary conditions.",
        "out = base + dt * rate(u, t), given u with its ghosts set.",
    )

    def __init__(
        self, scheme: Scheme, numbers: tuple[float, ...], euler: bool, wide: bool, sampled: frozenset[str]
    ) -> None:
        self.sampled, self.tables = sampled, {place_name(axis): axis for axis in range(len(scheme.ghosts))}
        self.scheme, self.system, self.numbers, self.euler, self.wide = scheme, scheme.system, numbers, euler, wide
        self.last = len(scheme.ghosts) - 1
        self.coordinates = [axis.symbol for axis in self.system.axes]
        self.constants = self.system.constants
        self.printer = Printer("math", self.leaf)
        self.calls: set[tuple[str, tuple[int, ...]]] = set()
        self.hoisted: dict[sp.Expr, Local] = {}
        self.moments: dict[sp.Expr, Moment] = {}
        self.extent = ""

    def index(self, tap: Tap) -> str:
        moves = [
            (self.scheme.inputs.index(tap.state), "volume"),
            *((k, f"stride{a}") for a, k in enumerate(tap.offset)),
        ]
        return "j" + "".join(f" {'+-'[k < 0]} {f'{abs(k)}*' * (abs(k) > 1)}{unit}" for k, unit in moves if k)

    def call(self, node: Apply, own: str) -> str:
        """`own` is where the lane's parameters begin."""
        self.calls.add((node.function, node.orders))
        arguments = "".join(f", {self.printer.doprint(argument)}" for argument in node.arguments)
        arrays = "parameters, grid" if node.function in self.sampled else "parameters"
        knots = identifier("knots", node.function)
        return f"{spline_name(node.function, node.orders)}({arrays}, {own}, {knots}{arguments})"

    def leaf(self, node: sp.Expr, printer: Printer) -> str:
        if isinstance(node, Tap):
            return f"{self.state}[{self.index(node)}]"
        if isinstance(node, Apply) and node.function in self.tables:
            axis, even = self.tables[node.function], printer.doprint(node.arguments[0])
            return f"grid[int(table{axis} + 0.5 + 2.0*({even} - low{axis})/spacing{axis})]"
        if isinstance(node, Apply):
            return self.call(node, "own")
        if node == TIME:
            return "t"
        return f"x{self.coordinates.index(node)}" if node in self.coordinates else identifier("c", node.name)

    def write(self) -> NumbaSource:
        rates = [scaled(rate, _STEP) if self.euler else rate for rate in self.scheme.rates]
        if self.wide and self.euler:
            centres = (Tap.of(part, (0,) * (self.last + 1)) for part in self.system.parts)
            rates = [gathered(rate, centre, self.coordinates) for rate, centre in zip(rates, centres, strict=True)]
        rates = [hoist(hoist_moments(rate, self.coordinates, self.moments), self.hoisted) for rate in rates]
        scalars = [value for value in self.hoisted if all(isinstance(s, Geometry) for s in value.free_symbols)]
        volumes = [value for value in self.hoisted if self.last and value.has(*self.coordinates[:-1])]
        rows = [value for value in self.hoisted if value not in scalars and value not in volumes]
        rows += [value for value in self.moments if not self._is_common(value)]
        calls = {call for rate in rates for call in rate.atoms(Apply) if len(call.arguments) == 1 and call.has(Tap)}
        calls = calls if self.keeps_pieces else set()
        kept = sorted({(call.function, *call.arguments) for call in calls}, key=str)
        arrays = [f"fixed[{len(rows) + 1}*width + {k}*volume + j]" for k in range(len(volumes) + PER_PIECE * len(kept))]
        self.extent = f"{len(rows) + 1}*width + {len(arrays)}*volume"
        places = {value: f"fixed[{k + 1}*width + column]" for k, value in enumerate(rows)}
        places |= dict(zip(volumes, arrays[PER_PIECE * len(kept) :], strict=True))
        pieces = {
            key: Piece(k, key[0], key[1], tuple(arrays[PER_PIECE * k :][:PER_PIECE])) for k, key in enumerate(kept)
        }
        cubics = {call: pieces[(call.function, *call.arguments)].value(*call.orders) for call in calls}
        advance = self.advance([rate.xreplace(cubics) for rate in rates], scalars, places, list(pieces.values()))
        prepare = self.prepare({v: at for v, at in places.items() if v in self.hoisted}, list(pieces.values()))
        bodies = {"prepare": prepare, "close": self.close(), "advance": advance}
        functions = list(map(self.function, bodies, self.purposes, bodies.values()))
        lines = ["import math", "", "import numba", "import numpy as np", "", ""]
        has_extremes = any(re.search(r"\b(larger|smaller)\(", function) for function in functions)
        if self.calls or pieces or has_extremes or self.helpers():
            lines += ['jit = numba.njit(fastmath={"contract", "nsz"}, error_model="numpy", forceinline=True)', "", ""]
        if has_extremes:
            lines.append(_EXTREMES)
        if self.calls or pieces:
            lines += ["@jit", cubic_source(), "", HELPERS, *[PIECE] * bool(pieces), *[SAMPLES] * bool(self.sampled)]
        for name, orders in sorted(self.calls):
            lines += spline_function(name, orders, name in self.sampled)
        return NumbaSource("\n".join(lines + self.helpers() + functions), len(rows) + 1, len(arrays), self.numbers)

    def helpers(self) -> list[str]:
        return []

    def _is_common(self, moment: sp.Expr) -> bool:
        """Whether all lanes have the same value."""
        return self.wide or all(symbol == TIME or isinstance(symbol, Geometry) for symbol in moment.free_symbols)

    def now(self, places: dict[sp.Expr, str]) -> list[str]:
        """Sets the moments: as numbers, or in their rows where lanes differ."""
        common = [value for value in self.moments if value not in places]
        own = [value for value in self.moments if value in places]
        lines = ["own = 0", *self.own_constants(common)] if common else []
        lines += self.printer.assign([self.moments[value].name for value in common], common)
        if own:
            lane = ["own = lane*size", *self.own_constants(own)]
            lane += self.printer.assign([self.moments[value].name for value in own], own)
            lane += ["for column in range(lane, width, lanes):"]
            lane += indent(f"{places[value]} = {self.moments[value].name}" for value in own)
            lines += ["for lane in range(lanes):", *indent(lane)]
        return lines

    def function(self, name: str, purpose: str, body: list[str]) -> str:
        """Adds the lines that unpack what the body uses."""
        axes, ghosts = range(self.last + 1), self.scheme.ghosts
        names = [*HEADER, *(f"{kind}{axis}" for axis in axes for kind in PER_AXIS)]
        known = {n: f"int(grid[{k}])" if n in HEADER or n[0] == "n" else f"grid[{k}]" for k, n in enumerate(names)}
        at = len(names)
        for function, arguments in self.system.functions.items():
            known[identifier("knots", function)] = ", ".join(
                f"grid[{at + k}]" for k in range(1 + PER_ARGUMENT * arguments)
            )
            at += 1 + PER_ARGUMENT * arguments
        known |= {f"number{k}": f"grid[{at + k}]" for k in range(len(self.numbers))}
        known |= {"lanes": "1"} if self.wide else {}
        known[f"stride{self.last}"] = "lanes"
        for axis in reversed(axes):
            known[f"stride{axis - 1}" if axis else "volume"] = f"stride{axis}*(n{axis} + {2 * ghosts[axis]})"
        known |= {"width": f"lanes*n{self.last}", "extent": self.extent}
        body = with_definitions(known, body)
        return "\n".join([f"def {name}({ARGUMENTS}):", *indent([f'"""{purpose}"""', *(body or ["pass"])]), "", ""])

    def loops(self, axes: list[int], padded: int = 0, whole: bool = False) -> tuple[list[str], str]:
        """Nested loops over `axes`, the first `padded` of them with their ghosts, and the flat index they reach."""
        lines = []
        for depth, axis in enumerate(axes):
            ghosts = self.scheme.ghosts[axis]
            span = f"-{ghosts}, n{axis} + {ghosts}" if depth < padded else f"n{axis}"
            if self.wide and not axis and not whole:
                span = f"begin - {ghosts}*(begin == 0), stop + {ghosts}*(stop == n0)" if padded else "begin, stop"
            position = f"first{axis} + i{axis}*spacing{axis}"
            position = f"min(max({position}, low{axis}), high{axis})" if depth < padded else position
            lines += indent([f"for i{axis} in range({span}):", f"    x{axis} = {position}"], depth)
        return lines, "".join(f"(i{axis} + {self.scheme.ghosts[axis]})*stride{axis} + " for axis in axes)

    def own_constants(self, values: list[sp.Expr]) -> list[str]:
        used = {symbol.name for value in values for symbol in value.free_symbols if type(symbol) is sp.Symbol}
        return [f"{identifier('c', n)} = parameters[own + {k}]" for k, n in enumerate(self.constants) if n in used]

    def prepare(self, places: dict[sp.Expr, str], pieces: list[Piece]) -> list[str]:
        is_by_row = not pieces and not any("volume" in place for place in places.values())
        loops, index = self.loops([self.last] if is_by_row else list(range(self.last + 1)), whole=True)
        body = [f"j = {index}lane", f"column = i{self.last}*lanes + lane", "own = lane*size", "fixed[column] = own"]
        body += self.own_constants(list(places)) + self.store(places)
        body += [f"{piece.places[0]} = math.inf" for piece in pieces]
        return loops + indent(["for lane in range(lanes):", *indent(body)], len(loops) // 2)

    def store(self, places: dict[sp.Expr, str]) -> list[str]:
        return self.printer.assign(list(places.values()), list(places))

    def by_rows(
        self, scalars: list[sp.Expr], places: dict[sp.Expr, str], row: list[str], before: Sequence[str] = ()
    ) -> list[str]:
        loops, index = self.loops(list(range(self.last)))
        lines = [f"{self.hoisted[value].name} = {self.printer.doprint(value)}" for value in scalars]
        row = [f"row = {index}{self.scheme.ghosts[-1]}*lanes", *row]
        return [*lines, *self.now(places), *before, *loops, *indent(row, self.last)]

    def advance(
        self, rates: list[sp.Expr], scalars: list[sp.Expr], places: dict[sp.Expr, str], pieces: list[Piece]
    ) -> list[str]:
        lines, cell, symbols = list[str](), ["j = row + column"], self.hoisted | self.moments
        for value, place in places.items():
            is_level = self.wide and not value.has(*self.coordinates)
            (lines if is_level else cell).append(
                f"{symbols[value].name} = {place.replace(' + column', '') if is_level else place}"
            )
        body = [*cell, *["own = int(fixed[column])"] * any(rate.has(Apply) for rate in rates)]
        body += [line for piece in pieces for line in piece.loads()]
        spots = ["j", *(f"j + {k}*volume" for k in range(1, len(rates)))]
        if self.euler:
            # With u at the head of the sum, each term takes one fused multiply-add.
            assignments = self.printer.assign([f"out[{spot}]" for spot in spots], rates)
            body += [re.sub(r"^out(\[.*?\]) = ", r"out\1 = u\1 + ", line) for line in assignments]
        else:
            body += self.printer.assign([f"rate{k}" for k in range(len(rates))], rates)
            body += [f"out[{spot}] = base[{spot}] + dt*rate{k}" for k, spot in enumerate(spots)]
        row = [line for piece in pieces for line in piece.refresh(cell, self.printer.doprint(piece.argument))]
        row += ["for column in range(width):", *indent(body)]
        return self.by_rows(scalars, places, row, [*lines, *(line for piece in pieces for line in piece.bounds())])

    def close(self) -> list[str]:
        scheme, lines = self.scheme, [line for axis in range(self.last + 1) for line in self.ghosts_along(axis)]
        if scheme.readings:
            lines = self.in_turns([*lines, "if dt < 0.0:", "    return", *self.sums(scheme.readings)])
        if scheme.outputs:
            lines += ["if dt > 0.0:", *indent(self.sums(scheme.outputs))]
        return lines

    def in_turns(self, lines: list[str]) -> list[str]:
        """A condition may need a reading, and another reading that condition's ghosts."""
        updates = [value for closure in self.scheme.closures for _, value in closure.update]
        is_read = {tap.state for value in updates for tap in value.atoms(Tap)} & {r.name for r in self.scheme.readings}
        return ["for _turn in range(2):", *indent(lines)] if is_read else lines

    def sums(self, entries: tuple[Sum, ...]) -> list[str]:
        lines = []
        for entry in entries:
            term = ["own = lane*size", *self.own_constants([entry.term]), *self.printer.assign(["term"], [entry.term])]
            lines += SumLoops(self.scheme, entry).forward(term)
        return lines

    def ghosts_along(self, axis: int) -> list[str]:
        if not any(self.scheme.ghosts):
            return []
        # Earlier axes run over their ghosts too, which fills the corners.
        loops, index = self.loops([other for other in range(self.last + 1) if other != axis], padded=axis)
        ghosts, lines = self.scheme.ghosts[axis], []
        ends = [f"j = {index}{ghosts}*stride{axis} + lane", f"j = {index}(n{axis} + {ghosts - 1})*stride{axis} + lane"]
        bodies = [[ends[c.side], *self.closure(c)] for c in self.scheme.closures if c.axis == axis]
        for side in () if bodies else (0, 1):
            pairs = [(f"(n{axis} + {k})", k) if side else (-k - 1, f"(n{axis} - {k + 1})") for k in range(ghosts)]
            copies = [
                self.wrap(*(f"u[j + {state}*volume + {place}*stride{axis}]" for place in pair))
                for state, pair in itertools.product(range(len(self.system.parts)), pairs)
            ]
            bodies.append([ends[0], *itertools.chain(*copies)])
        if self.wide and not axis:
            for end, body in zip(("begin == 0", "stop == n0"), bodies, strict=True):
                lines += [f"if {end}:", *indent(loops + indent(["lane = 0", *body], self.last))]
            return lines
        each = [line for body in bodies for line in ("for lane in range(lanes):", *indent(body))]
        return loops + indent(each, self.last)

    def wrap(self, ghost: str, node: str) -> list[str]:
        return [f"{ghost} = {node}"]

    def closure(self, closure: Closure) -> list[str]:
        values = [value for _, value in closure.update]
        lines = ["own = lane*size", *self.own_constants(values)]
        lines += self.printer.solve_closure(closure)
        return lines + [f"{self.printer.doprint(tap)} = {self.printer.doprint(value)}" for tap, value in closure.fills]
