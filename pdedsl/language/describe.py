"""Says back in words how a family was understood."""

from __future__ import annotations

import math
from typing import Any

import sympy as sp

from pdedsl.language.calculus import Jet
from pdedsl.language.family import Axis, Condition, Family, Unknown
from pdedsl.language.posedness import coefficient, sampled_signs
from pdedsl.language.printing import call, definitions, equation, formula, recipe_line, recipe_lines


def assumptions(family: Family) -> list[str]:
    lines = [line.strip() for line in family.assumed if line != "simulate:"]
    return [*([f"assumed: {'; '.join(lines)}"] if lines else []), *family.notes]


def describe(family: Family) -> dict[str, Any]:
    """Of a completed family, as JSON."""
    defined, count = definitions(family), len(family.measurable) - len(family.fields)
    return {
        "equations": list(map(equation, family.fields)),
        "fields": [field.name for field in family.fields if not field.is_lumped],
        "lumped": [field.name for field in family.fields if field.is_lumped],
        "measurable": defined[:count],
        "domain": [*(_axis(family.axis(name)) for name in family.space_names), *_time(family)],
        "boundaries": [_condition(family, condition) for condition in family.conditions],
        "starts": [
            f"{s.field} {'is measured' if s.value is None else '= ' + formula(s.value)} at t = {s.time:g}"
            for s in family.starts
        ],
        "unknowns": list(map(_unknown, family.unknowns)),
        "priors": [recipe_line(unknown.name, unknown.prior) for unknown in family.unknowns if unknown.prior],
        "derived": defined[count:],
        "givens": [call(given.name, given.arguments) for given in family.givens],
        "units": [f"{name}: {unit}" for name, unit in family.units.items()],
        "simulate": recipe_lines(family),
        "assumed": list(family.assumed),
        "notes": list(family.notes),
    }


def _axis(axis: Axis) -> str:
    grid = (
        f"{axis.count} {'cells' if axis.centred else 'points'}" if axis.count else "on a grid that the solver chooses"
    )
    kind = f", the radius of a {axis.shape}" if axis.shape else ", periodic" if axis.periodic else ""
    return f"{axis.name} in [{axis.end(0):g}, {axis.end(1):g}], {grid}{kind}"


def _time(family: Family) -> list[str]:
    time = family.time
    if not time.bounds or family.steady:
        return []
    details = [f"{time.frames} frames"] * bool(time.frames) + [f"steps of at most {time.step}"] * bool(time.step)
    return [
        ", ".join([f"t in [{time.bounds[0]:g}, {time.bounds[1]:g}]", *details, *["solved backward"] * time.backward])
    ]


def _unknown(unknown: Unknown) -> str:
    kind = "a function" if unknown.arguments else "a constant"
    bounds = f", in [{unknown.lower:g}, {unknown.upper:g}]" * (
        math.isfinite(unknown.lower) or math.isfinite(unknown.upper)
    )
    return (
        f"{call(unknown.name, unknown.arguments)}: "
        f"{kind} {'shared by all signals' if unknown.shared else 'for each signal'}{bounds}"
    )


def _condition(family: Family, condition: Condition) -> str:
    axis, name = family.axis(condition.axis), condition.field
    place = f"at {axis.name} = {axis.end(condition.side):g}: "
    jets = sorted((jet for jet in condition.residual.atoms(Jet) if jet.field == name), key=lambda jet: len(jet.along))
    highest = jets[-1]
    if condition.kind != "stated":
        words = {
            "no flux": f"no {name} passes",
            "open": f"open, so {name} leaves with the flow",
            "regular": f"{name} is smooth at the centre",
            "storing": f"the boundary stores {name}",
        }
        return place + (
            f"{words[condition.kind]} ({formula(condition.residual)} = 0)"
            if condition.kind in words
            else f"{highest} follows the data"
        )
    factor = condition.residual.diff(highest)
    if factor.has(highest) or factor == 0:
        return place + f"{formula(condition.residual)} = 0"
    value = sp.factor_terms(-condition.residual.xreplace({highest: sp.S.Zero}) / factor)
    if not highest.along:
        return place + f"{name} is held at {formula(value)}"
    return (
        place + f"{highest} = {formula(value)}" + (_flow(family, condition, value) if len(highest.along) == 1 else "")
    )


def _flow(family: Family, condition: Condition, slope: sp.Expr) -> str:
    """Which way the stated slope drives diffusion. Unknowns are taken as positive."""
    name, field = condition.field, family.fields[family.field_names.index(condition.field)]
    if field.time_order == 2 or coefficient(field.rate, name, condition.axis, 2) == 0:
        return ""
    if slope == 0:
        return f", so no {name} diffuses through"
    inward = (2 * condition.side - 1) * slope
    positive = tuple(
        Unknown(u.name, lower=max(u.lower, 0), upper=u.upper) if u.upper > 0 else u for u in family.unknowns
    )
    caveat = " (for positive coefficients)" * any(
        u.lower < 0 and inward.has(sp.Symbol(u.name, real=True)) for u in family.unknowns
    )
    value = next((jet for jet in inward.atoms(Jet) if jet.field == name), None)
    if value is None:
        signs = sampled_signs(inward, family.axes, positive)
        way = (
            {1: "into", -1: "out of"}[min(signs)] + " the domain"
            if len(signs) == 1
            else f"in where {formula(inward)} > 0"
        )
        return f", so {name} diffuses {way}{caveat}"
    response = inward.diff(value)
    signs = sampled_signs(response.xreplace({value: abs(value)}), family.axes, positive)
    level = (
        f"above {formula(sp.simplify(-inward.xreplace({value: sp.S.Zero}) / response))}"
        if not response.has(value)
        else "high"
    )
    if signs == {-1}:
        return f", so {name} diffuses out of the domain where it is {level}{caveat}"
    if signs == {1}:
        return f", so {name} diffuses INTO the domain where it is {level}{caveat}: a gain that grows, so check the sign"
    return f", so {name} diffuses into the domain where {formula(inward)} > 0"
