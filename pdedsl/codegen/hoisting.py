"""Arranges a rate so that a step costs little: what stays the same from step to step is taken out of it."""

from __future__ import annotations

import sympy as sp

from pdedsl.language.calculus import TIME, Apply
from pdedsl.lowering.stencils import Local, Tap, rebuilt


class Moment(Local):
    """A value that changes with time, and is the same at every node."""


def hoist(node: sp.Basic, found: dict[sp.Expr, Local]) -> sp.Basic:
    """Replaces the largest parts that depend on neither the state nor time by symbols, which it adds to `found`."""
    if isinstance(node, sp.Expr) and not node.has(Tap, TIME, Moment):
        return node if node.is_number else found.setdefault(node, Local(f"k{len(found)}", real=True))
    if isinstance(node, Apply):
        return Apply(node.args[0], *[hoist(argument, found) for argument in node.arguments], *node.orders)
    parts = list(node.args)
    if isinstance(node, sp.Add | sp.Mul):
        varying = [part for part in parts if part.has(Tap, TIME, Moment)]
        parts = [node.func(*[part for part in parts if part not in varying]), *varying]
    return rebuilt(node, [hoist(part, found) for part in parts])


def hoist_moments(node: sp.Basic, coordinates: list[sp.Symbol], found: dict[sp.Expr, Moment]) -> sp.Basic:
    """The same for functions of time alone, which one rate then needs once for each signal."""
    if not node.has(TIME):
        return node
    if isinstance(node, sp.Function | sp.Pow) and not node.has(Tap, *coordinates):
        return found.setdefault(node, Moment(f"now{len(found)}", real=True))
    return rebuilt(node, [hoist_moments(part, coordinates, found) for part in node.args])


def scaled(node: sp.Expr, factor: sp.Expr) -> sp.Expr:
    """The product, with the factor moved in beside the factors that are hoisted anyway, where it costs nothing."""
    fixed, varying = node.as_independent(Tap, TIME, as_Add=False)
    terms = sp.Add.make_args(varying)
    parts = [term.as_independent(Tap, TIME, as_Add=False) for term in terms]
    is_stencil = all(isinstance(rest, Tap) for _, rest in parts)
    if len(terms) > 1 and not is_stencil and any(not own.is_number for own, _ in parts):
        return sp.Add(*[scaled(term, factor * fixed) for term in terms])
    return factor * node


def gathered(rate: sp.Expr, centre: Tap, coordinates: list[sp.Symbol]) -> sp.Expr:
    """The same sum, with one product for all that multiplies the centre of its stencils."""
    factors, others = [], []
    for term in sp.Add.make_args(rate):
        fixed, varying = term.as_independent(Tap, TIME, as_Add=False)
        # A factor that varies from node to node would need one more array.
        parts = () if fixed.has(*coordinates) else sp.Add.make_args(varying)
        own = [part for part in parts if centre in sp.Mul.make_args(part)]
        factors += [fixed * part / centre for part in own]
        others.append(fixed * (varying - sp.Add(*own)))
    return centre * sp.Add(*factors) + sp.Add(*others)
