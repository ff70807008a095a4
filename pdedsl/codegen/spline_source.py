"""Prints the splines of unknown functions for numba.

Looking a spline up takes loads from scattered places, which do not vectorise. So for a function of one field, each
cell keeps the cubic of the interval that it is in, and looks up another only when it leaves.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import sympy as sp

from pdedsl.codegen.cubic import bernstein_weights, cubic_source
from pdedsl.codegen.printer import identifier, indent
from pdedsl.lowering.stencils import Local

# For even knots: low, intervals per unit, weights. For samples: where in `grid` they stand, their number, weights.
PER_ARGUMENT = 3
# The middle of a cell's interval, and the four coefficients around it.
PER_PIECE = 5
# Cells are checked this many at a time.
_RUN = 32

PIECE = '''@jit
def cubic_piece(parameters, own, knots, argument):
    """The middle of the interval that holds the argument, and Taylor's coefficients there."""
    first, low, per_unit, top = own + int(knots[0]), knots[1], knots[2], knots[3] - 3.0
    middle = np.floor(within((argument - low)*per_unit, -0.5, top + 0.5)) + 0.5
    inside = within(middle, 0.0, top)
    interval = np.floor(within(middle, 0.0, top - 1.0))
    at, f, beyond = first + int(interval), inside - interval, middle - inside
    return (
        low + middle/per_unit,
        weighed(parameters, at, cubic_weights(f, beyond, 0)),
        weighed(parameters, at, cubic_weights(f, beyond, 1))*per_unit,
        weighed(parameters, at, cubic_weights(f, beyond, 2))*per_unit**2/2.0,
        weighed(parameters, at, cubic_weights(f, beyond, 3))*per_unit**3/6.0,
    )

'''
HELPERS = """@jit
def within(value, low, high):
    value = value if value > low else low
    return value if value < high else high


@jit
def weighed(parameters, at, w):
    return w[0]*parameters[at] + w[1]*parameters[at + 1] + w[2]*parameters[at + 2] + w[3]*parameters[at + 3]

"""
SAMPLES = f'''@jit
{cubic_source(bernstein_weights)}

@jit
def between_samples(grid, first, count, argument, order):
    """The first of the four weights that count at the argument, and their shares. Past the ends a value holds."""
    low, high = int(first), int(first + count) - 1
    while high - low > 1:
        middle = (low + high)//2
        low, high = (middle, high) if grid[middle] <= argument else (low, middle)
    gap = grid[high] - grid[low]
    return 3*(low - int(first)), bernstein_weights(within((argument - grid[low])/gap, 0.0, 1.0), gap, order)

'''


@dataclass(frozen=True)
class Piece:
    """The cubic that each cell keeps of `function` at `argument`, in the arrays `places`."""

    number: int
    function: str
    argument: sp.Expr
    places: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [f"middle{self.number}", *(f"cubic{self.number}_{k}" for k in range(4))]

    def value(self, order: int) -> sp.Expr:
        """The function or a derivative, by Horner's rule."""
        middle, *cubic = (Local(name, real=True) for name in self.names)
        total = sp.S.Zero
        for power in reversed(range(order, 4)):
            total = total * (self.argument - middle) + math.perm(power, order) * cubic[power]
        return total

    def loads(self) -> list[str]:
        return [f"{name} = {place}" for name, place in zip(self.names, self.places, strict=True)]

    def bounds(self) -> list[str]:
        knots, k = identifier("knots", self.function), self.number
        ends = f"{knots}[1] - half{k}, {knots}[1] + ({knots}[3] - 2.5)/{knots}[2]"
        return [f"half{k} = 0.5/{knots}[2]", f"least{k}, most{k} = {ends}"]

    def refresh(self, cell: list[str], argument: str) -> list[str]:
        """For one row. `cell` are the lines that place a cell, and `argument` is the printed argument."""
        k, cells = self.number, f"for column in range(run, min(run + {_RUN}, width)):"
        has_left = f"abs(within({argument}, least{k}, most{k}) - {self.places[0]}) > half{k}"
        knots = identifier("knots", self.function)
        renew = f"{', '.join(self.places)} = cubic_piece(parameters, int(fixed[column]), {knots}, {argument})"
        body = ["moved = 0", cells, *indent([*cell, f"moved += {has_left}"]), "if moved:"]
        body += indent([cells, *indent([*cell, f"if {has_left}:", *indent([renew])])])
        return [f"for run in range(0, width, {_RUN}):", *indent(body)]


def spline_name(name: str, orders: tuple[int, ...], adjoint: bool = False) -> str:
    return identifier(("weigh" if adjoint else "f") + "".join(map(str, orders)) * any(orders), name)


def spline_function(name: str, orders: tuple[int, ...], sampled: bool, adjoint: bool = False) -> list[str]:
    """A function of any number of arguments, looked up directly.

    Its `adjoint` shares a weight out among the splines.
    """
    body, value = ["index = 0"], f"weighed(parameters, index{{}}, w{len(orders) - 1})"
    for k, order in enumerate(orders):
        low, per_unit, count = (f"knots[{1 + PER_ARGUMENT * k + n}]" for n in range(PER_ARGUMENT))
        if sampled:
            body += [
                f"first, w{k} = between_samples(grid, {low}, {per_unit}, a{k}, {order})",
                f"count{k} = int({count})",
            ]
            body += [f"index = index*count{k} + first"]
            continue
        body += [
            f"position, top, count{k} = (a{k} - {low})*{per_unit}, {count} - 3.0, int({count})",
            "inside = within(position, 0.0, top)",
            "interval = np.floor(within(position, 0.0, top - 1.0))",
            f"w{k} = cubic_weights(inside - interval, position - inside, {order})",
            f"index = index*count{k} + int(interval)",
        ]
    body.append("index += own + int(knots[0])")
    for k in reversed(range(len(orders) - 1)):
        stride = "".join(f"*count{later}" for later in range(k + 1, len(orders)))
        terms = [f"w{k}[{n}]*{value.replace('{}', f' + {n}{stride}{{}}' if n else '{}')}" for n in range(4)]
        value = f"({' + '.join(terms)})"
    slopes = "".join(
        f"*knots[{2 + PER_ARGUMENT * k}]**{order}" for k, order in enumerate(orders) if order and not sampled
    )
    arguments = "".join(f", a{k}" for k in range(len(orders)))
    arguments = f"parameters, {'grid, ' * sampled}own, knots{arguments}{', weight' * adjoint}"
    body += _shares(len(orders), f"weight{slopes}") if adjoint else [f"return {value.replace('{}', '')}{slopes}"]
    return ["@jit", f"def {spline_name(name, orders, adjoint)}({arguments}):", *indent(body), "", ""]


def _shares(arguments: int, weight: str) -> list[str]:
    loops, place = [line for k in range(arguments) for line in indent([f"for n{k} in range(4):"], k)], "n0"
    for k in range(1, arguments):
        place = f"({place})*count{k} + n{k}"
    share = "".join(f"*w{k}[n{k}]" for k in range(arguments))
    return loops + indent([f"parameters[index + {place}] += {weight}{share}"], arguments)
