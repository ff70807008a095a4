"""Prints expressions as Python for scalars, NumPy or torch. Users' names never reach the code as they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Literal

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from pdedsl.errors import InputError
from pdedsl.language.calculus import Apply
from pdedsl.lowering.closures import Closure
from pdedsl.lowering.stencils import Geometry, Local, is_stencil

Library = Literal["math", "np", "torch"]
_FUNCTIONS = [
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "atan2",
    "exp",
    "log",
    "sqrt",
    "erf",
    "erfc",
]


def identifier(prefix: str, name: str) -> str:
    """A distinct ASCII identifier for each name; the prefix keeps it clear of Python's and our own."""
    return f"{prefix}_" + re.sub(r"[^A-Za-z0-9_]", lambda match: f"_{ord(match[0]):x}_", name)


class Printer(StrPrinter):
    """`leaf` prints what only the backend can place: states, coordinates, constants and function calls."""

    printmethod = "_unused"

    def __init__(self, library: Library, leaf: Callable[[sp.Expr, Printer], str]) -> None:
        super().__init__({"order": "none"})
        self.library, self.leaf = library, leaf

    def _print(self, node: sp.Basic, **settings: object) -> str:
        if isinstance(node, Local) or (isinstance(node, Geometry) and self.library != "np"):
            return node.name
        if isinstance(node, sp.Symbol | Apply):
            return self.leaf(node, self)
        if node in (sp.zoo, sp.oo, -sp.oo, sp.nan):
            # From one branch of a choice, such as the capacity of a saturated soil under a fraction bar.
            name = "nan" if node == sp.nan else "inf"
            return f"{'-' * (node == -sp.oo)}{'np' if self.library == 'np' else 'math'}.{name}"
        if isinstance(node, sp.Expr) and node.is_number:
            return repr(float(node) if node.is_extended_real else complex(node))
        if self.library == "torch" and is_stencil(node):
            return self._stencil(node)
        if isinstance(node, sp.Max | sp.Min) and self.library == "math":
            name = "larger" if isinstance(node, sp.Max) else "smaller"
            return reduce(lambda one, other: f"{name}({one}, {other})", map(self._print, node.args))
        if isinstance(node, sp.Max | sp.Min):
            first, *others = node.args
            rest = node.func(*others, evaluate=False)
            return self._choose(
                f"{self._print(first)} {'>' if isinstance(node, sp.Max) else '<'} {self._print(rest)}", first, rest
            )
        if isinstance(node, sp.Heaviside | sp.sign):
            return self._choose(f"{self._print(node.args[0])} > 0.0", sp.S.One, sp.Integer(-isinstance(node, sp.sign)))
        if isinstance(node, sp.Function) and not isinstance(node, sp.Piecewise):
            return self._call(type(node).__name__, ", ".join(map(self._print, node.args)))
        return super()._print(node, **settings)

    def _stencil(self, node: sp.Add) -> str:
        """One new tensor, where the plain sum would make two for each tap."""
        (lead, first), *others = sorted((term.as_coeff_Mul() for term in node.args), key=lambda pair: pair[0] != 1)
        text = self._print(first) if lead == 1 else f"({self._print(lead * first)})"
        for k, (weight, tap) in enumerate(others):
            text += f".add{'_' * bool(k or lead != 1)}({self._print(tap)}{f', alpha={float(weight)}' * (weight != 1)})"
        return text

    def _call(self, name: str, arguments: str) -> str:
        if name in ("Abs", "Size"):
            return f"abs({arguments})"
        if name == "Product":
            return f"product({arguments})"
        if name in ("re", "im", "conjugate"):
            return f"({arguments})" + {"re": ".real", "im": ".imag", "conjugate": ".conj()"}[name]
        if name not in _FUNCTIONS:
            raise InputError(f"the equation leads to {name}(...), which is not supported")
        if self.library == "torch" and name != "atan2":
            arguments = f"like({arguments})"  # An argument made of grid numbers alone is no tensor.
        return f"{'special' if self.library == 'np' and 'erf' in name else self.library}.{name}({arguments})"

    def _choose(self, condition: str, yes: sp.Expr, no: sp.Expr) -> str:
        if self.library == "math":
            return f"({self._print(yes)} if {condition} else {self._print(no)})"
        # With two plain numbers torch would answer in single precision.
        first = f"like({self._print(yes)})" if self.library == "torch" and yes.is_number else self._print(yes)
        return f"{self.library}.where({condition}, {first}, {self._print(no)})"

    def _print_Piecewise(self, node: sp.Piecewise) -> str:
        (value, condition), *others = node.args
        if not others:
            return f"({self._print(value)})"
        return self._choose(self._print(condition), value, sp.Piecewise(*others, evaluate=False))

    def _print_Relational(self, node: sp.Rel) -> str:
        return f"{self._print(node.lhs)} {node.rel_op} {self._print(node.rhs)}"

    def _print_And(self, node: sp.And) -> str:
        return " & ".join(f"({self._print(part)})" for part in node.args).join("()")

    def _print_Or(self, node: sp.Or) -> str:
        return " | ".join(f"({self._print(part)})" for part in node.args).join("()")

    def _print_Mul(self, node: sp.Mul) -> str:
        number, rest = node.as_coeff_Mul()
        above, below = [] if abs(number) == 1 else [self._print(abs(number))], []
        for factor in sp.Mul.make_args(rest):
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self.parenthesize(factor.base**-factor.exp, PRECEDENCE["Mul"]))
            else:
                above.append(self.parenthesize(factor, PRECEDENCE["Mul"]))
        return "-" * bool(number < 0) + "/".join(["*".join(above) or "1.0", *below])

    def _print_Pow(self, node: sp.Pow, rational: bool = False) -> str:
        if node.exp == sp.S.Half:
            return self._call("sqrt", self._print(node.base))
        if self.library == "math" and node.exp.is_Integer and node.exp < 0:
            # numba's negative powers branch, and so keep a loop from vectorising.
            return f"(1.0/{self.parenthesize(node.base**-node.exp, PRECEDENCE['Mul'])})"
        exponent = str(node.exp) if node.exp.is_Integer else self._print(node.exp)
        return f"{self.parenthesize(node.base, PRECEDENCE['Pow'])}**" + (
            exponent if node.exp.is_Integer else f"({exponent})"
        )

    def solve_closure(self, closure: Closure) -> list[str]:
        """Lines that set an end's ghosts."""
        ghosts, values = [ghost.name for ghost, _ in closure.update], [value for _, value in closure.update]
        if closure.iterations <= 1:
            return self.assign(ghosts, values)
        update = self.assign([f"next_{name}" for name in ghosts], values) + [f"{n} = next_{n}" for n in ghosts]
        guess = [f"{ghost.name} = {self.doprint(value)}" for ghost, value in closure.guess]
        return [*guess, f"for _ in range({closure.iterations}):", *indent(update)]

    def assign(self, targets: Sequence[str], values: Sequence[sp.Expr]) -> list[str]:
        """Lines that set each target to its value, computing common parts once."""
        common, reduced = sp.cse(values, sp.numbered_symbols("shared", Local, real=True), order="none")
        lines = [f"{symbol.name} = {self.doprint(value)}" for symbol, value in common]
        return lines + [f"{target} = {self.doprint(value)}" for target, value in zip(targets, reduced, strict=True)]


def with_definitions(known: Mapping[str, str], body: list[str]) -> list[str]:
    """Puts before the body those definitions that it uses. Later ones may use earlier ones."""
    for variable, value in reversed(list(known.items())):
        if re.search(rf"\b{variable}\b", "\n".join(body)):
            body = [f"{variable} = {value}", *body]
    return body


def indent(lines: Iterable[str], levels: int = 1) -> list[str]:
    return [("    " * levels + line).rstrip() for line in lines]
