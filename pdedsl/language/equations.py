"""Solves each equation for its field's highest time derivative."""

from __future__ import annotations

import sympy as sp

from pdedsl.language.calculus import Apply, Diff, Jet
from pdedsl.language.expressions import Evaluator
from pdedsl.language.family import Field
from pdedsl.language.source import span_of
from pdedsl.language.storage import balance_of


def solve_equations(evaluate: Evaluator) -> tuple[Field, ...]:
    source, lines = evaluate.source, evaluate.scope.equations
    residuals = {
        name: evaluate.scalar(line.children[1]) - evaluate.scalar(line.children[0]) for name, line in lines.items()
    }
    orders = {
        name: max((jet.along.count("t") for jet in residual.atoms(Jet) if jet.field == name), default=-1)
        for name, residual in residuals.items()
    }
    highest = {name: Jet.of(name, "t" * order, evaluate.real) for name, order in orders.items() if order > 0}
    solved: dict[Jet, sp.Expr] = {}
    for name, line in lines.items():
        if orders[name] < 0:
            raise source.error(line, f"'{name}' cancels out of its own equation", "check the signs")
        if orders[name] > 2:
            raise source.error(line, "a third time derivative", "name u_t as a field of its own")
        for jet in residuals[name].atoms(Jet):
            order = jet.along.count("t")
            if not order:
                continue
            is_mixed = order == orders[jet.field] and (
                jet.along != ("t",) * order or _inside(Diff, residuals[name], jet)
            )
            if order > orders[jet.field] or is_mixed:
                cause = f"cannot solve for the highest time derivative, because of {jet}"
                raise source.error(line, cause, "give that derivative a name and a steady equation: w - w_xx = ...")
        if name in highest:
            jet, residual = highest[name], residuals[name].xreplace(solved)
            slope = residual.diff(jet)
            if slope == 0 or slope.has(jet):
                raise source.error(line, f"cannot solve this for {jet}", "the equation must be linear in it")
            rest = residual.xreplace({jet: sp.S.Zero})
            rate = rest / -slope if slope.could_extract_minus_sign() else -rest / slope
            solved = {other: value.xreplace({jet: rate}) for other, value in solved.items()} | {jet: rate}
    rates = {name: solved[highest[name]] if name in highest else residuals[name].xreplace(solved) for name in lines}
    rates = {name: name_velocities(rate) for name, rate in rates.items()}
    complex_fields = _complex_fields(rates) if not evaluate.real else set()
    for name, rate in rates.items():
        if any(jet.field in complex_fields for call in rate.atoms(Apply) for jet in call.atoms(Jet)):
            raise source.error(lines[name], "an unknown function of a complex field", "its arguments must be real")
    first_order = [name for name in lines if orders[name] == 1 and evaluate.real]
    balances = {name: balance_of(evaluate, lines[name], name, first_order) for name in first_order}
    return tuple(
        Field(n, orders[n], rates[n], n in complex_fields, span_of(line), balances.get(n), n in evaluate.scope.lumped)
        for n, line in lines.items()
    )


def name_velocities(expression: sp.Expr) -> sp.Expr:
    """Turns what is left of time derivatives, u_t of a second-order field, into a field of that name."""
    timed = [jet for jet in expression.atoms(Jet) if "t" in jet.along]
    return expression.xreplace(
        {jet: Jet.of(f"{jet.field}_t", [axis for axis in jet.along if axis != "t"], bool(jet.is_real)) for jet in timed}
    )


def _inside(kind: type, expression: sp.Expr, jet: Jet) -> bool:
    return any(node.has(jet) for node in expression.atoms(kind))


def is_complex(value: sp.Expr, complex_fields: set[str]) -> bool:
    exposed = value.replace(lambda part: isinstance(part, sp.Abs | sp.re | sp.im), lambda _: sp.Dummy())
    return exposed.has(sp.I) or any(jet.field in complex_fields for jet in exposed.atoms(Jet))


def _complex_fields(rates: dict[str, sp.Expr]) -> set[str]:
    found = set[str]()
    for _ in rates:
        found |= {name for name, rate in rates.items() if is_complex(rate, found)}
    return found
