"""Writes u_rr + m/r*u_r as the divergence that it is.

On cells that grow with r, the plain differences leak a little of the flux in each, and around a well that adds up.
"""

from __future__ import annotations

import sympy as sp

from pdedsl.language.calculus import Diff, Jet, additive_terms, has_derivative


def as_flux_form(rate: sp.Expr, state: str, radius: sp.Symbol) -> sp.Expr:
    slope, curvature = Jet.of(state, [radius.name]), Jet.of(state, [radius.name] * 2)
    terms = additive_terms(rate)

    def multiples(jet: Jet) -> list[sp.Expr]:
        return [term for term in terms if jet in sp.Mul.make_args(term) and not has_derivative(term / jet)]

    diffusivity = sp.Add(*[term / curvature for term in multiples(curvature)])
    for term in multiples(slope) if diffusivity != 0 else ():
        power = sp.cancel(term / slope * radius / diffusivity)
        if power.is_Integer:
            others = [other for other in terms if other != term and other not in multiples(curvature)]
            return sp.Add(*others) + diffusivity * Diff(radius**power * slope, radius, 1) / radius**power
    return rate
