"""A family as text that parses back to the same family."""

from __future__ import annotations

import sympy as sp
from sympy.printing.str import StrPrinter

from pdedsl.language.family import Draw, Family, Field

_RENAMED = {"Abs": "abs", "Max": "max", "Min": "min", "re": "real", "im": "imag", "conjugate": "conj"}


class _Spelling(StrPrinter):
    def _print_Function(self, node: sp.Function) -> str:
        name = type(node).__name__
        return f"{_RENAMED.get(name, name)}({self.stringify(node.args, ', ')})"

    _print_LatticeOp = _print_Abs = _print_Function

    def _print_ImaginaryUnit(self, node: sp.Expr) -> str:
        return "1j"

    def _print_Exp1(self, node: sp.Expr) -> str:
        return "exp(1)"

    def _print_Rational(self, node: sp.Rational) -> str:
        return (
            number(node)
            if abs(node) < 1e300 and sp.Rational(repr(float(node))) == node
            else super()._print_Rational(node)
        )

    def _print_Pow(self, node: sp.Pow, rational: bool = False) -> str:
        # A number to a fractional power would be rounded when it is read, and a square root stays exact.
        if node.is_number and node.exp.is_Rational and node.exp.q % 2 == 0:
            return f"sqrt({self._print(sp.Pow(node.base, 2 * node.exp))})"
        return super()._print_Pow(node, rational)

    def _print_Piecewise(self, node: sp.Piecewise) -> str:
        (value, condition), *others = node.args
        if not others:
            return f"({self._print(value)})"
        return self._choice(condition, self._print(value), self._print(sp.Piecewise(*others)))

    def _choice(self, condition: sp.Basic, yes: str, no: str) -> str:
        """The language has no `and` or `or`."""
        if not isinstance(condition, sp.And | sp.Or):
            return f"where({self._print(condition)}, {yes}, {no})"
        first, *others = sorted(condition.args, key=str)
        rest = self._choice(condition.func(*others), yes, no)
        return self._choice(first, rest, no) if isinstance(condition, sp.And) else self._choice(first, yes, rest)


def formula(value: sp.Expr) -> str:
    return _Spelling().doprint(value).replace("**", "^")


def number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def equation(field: Field) -> str:
    if field.balance:
        return f"({formula(field.balance.amount)})_t = {formula(field.balance.supply)}"
    return f"{field.name + '_' + 't' * field.time_order if field.time_order else 0} = {formula(field.rate)}"


def call(name: str, arguments: tuple[str, ...]) -> str:
    return f"{name}({', '.join(arguments)})" if arguments else name


def recipe_line(name: str, entry: Draw | sp.Expr) -> str:
    if isinstance(entry, Draw):
        return f"{name} ~ {entry.distribution}({', '.join(f'{key}={number(value)}' for key, value in entry.settings)})"
    return f"{name} = {formula(entry)}"


def recipe_lines(family: Family) -> list[str]:
    lines = [recipe_line(name, entry) for name, entry in family.recipe.items()]
    for name, places in family.sensors:
        at = ", ".join(f"{axis} = {', '.join(map(number, values))}" for axis, values in places)
        lines.append(f"observe {name} at {at}" if places else f"observe {name}")
    return lines


def definitions(family: Family) -> list[str]:
    """Those that may be measured, and those that are derived from the unknowns."""
    measurable = [(entry.name, entry.formula) for entry in family.quantities if not entry.is_reading]
    return [f"{name} = {formula(value)}" for name, value in (*measurable, *family.derived)]


def family_text(family: Family) -> str:
    """With definitions filled in and each equation solved. Boundary lines keep their own words."""
    lines = list(map(equation, family.fields)) + [f"lumped {field.name}" for field in family.fields if field.is_lumped]
    lines += definitions(family)
    for axis in map(family.axis, family.space_names):
        grid = f", {axis.count} {'cells' if axis.centred else 'points'}" * bool(axis.count)
        grid += f", {axis.shape}" * bool(axis.shape)
        lines += [f"{axis.name} in [{', '.join(map(number, axis.bounds))}]{grid}"] if axis.bounds else []
        lines += [f"periodic {axis.name}"] * axis.periodic
    if time := family.time.bounds:
        details = f", {family.time.frames} frames" * bool(family.time.frames) + f", step {family.time.step}" * bool(
            family.time.step
        )
        lines.append(f"t in [{', '.join(map(number, time))}]{details}")
    for condition in family.conditions:
        words = {
            "stated": f"{formula(condition.residual)} = 0",
            "storing": f"{formula(condition.residual)} = 0",
            "measured": f"{condition.field} measured",
            "regular": "",
        }
        if statement := words.get(condition.kind, condition.kind):
            lines.append(f"{statement} at {condition.axis} = {number(family.axis(condition.axis).end(condition.side))}")
    for start in family.starts:
        lines.append(
            f"{start.field} {'measured' if start.value is None else '= ' + formula(start.value)} at t = "
            f"{number(start.time)}"
        )
    for unknown in family.unknowns:
        lines.append(
            f"{'shared' if unknown.shared else 'unknown'} {call(unknown.name, unknown.arguments)} in "
            f"[{number(unknown.lower)}, {number(unknown.upper)}]"
        )
    lines += [f"prior {recipe_line(unknown.name, unknown.prior)}" for unknown in family.unknowns if unknown.prior]
    lines += [f"given {call(given.name, given.arguments)}" for given in family.givens]
    recipe = [f"  {line}" for line in recipe_lines(family)]
    return "\n".join([*dict.fromkeys(lines), *["simulate:"] * bool(recipe), *recipe]) + "\n"
