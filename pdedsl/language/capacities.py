"""Integrates a capacity with a step or a narrow peak, such as an apparent heat capacity, to the amount that it stores.

A step in time could carry the field across such a peak unseen. The amount cannot be passed over, and it is what a
shock conserves.
"""

from __future__ import annotations

import sympy as sp

from pdedsl.language.calculus import Jet, at_zero

_SIZE = sp.Dummy(positive=True)


def amount_of(capacity: sp.Expr, field: Jet, has_shocks: bool) -> sp.Expr | None:
    """None where the capacity has no such feature, or no integral that is known here."""
    features = [part for part in capacity.atoms(sp.Piecewise, sp.exp, sp.cosh, sp.tanh) if part.has(field)]
    features += [p for p in capacity.atoms(sp.Pow) if p.base.has(field) and not (p.exp.is_Integer and p.exp > 0)]
    if not (features or has_shocks) or capacity.atoms(Jet) != {field}:
        return None
    try:
        return _integral(capacity, field)
    except _NoIntegral:
        return None


class _NoIntegral(Exception):
    pass


def _integral(formula: sp.Expr, field: Jet) -> sp.Expr:
    factor, core = formula.as_independent(field, as_Add=False)
    if not formula.has(field):
        return formula * field
    if core.is_Add:
        return factor * sp.Add(*[_integral(term, field) for term in core.args])
    if core.is_polynomial(field):
        return factor * sp.Poly(core, field).integrate().as_expr()
    if isinstance(core, sp.Piecewise):
        return factor * _by_branches(core, field)
    if isinstance(core, sp.exp) and core.args[0].is_polynomial(field):
        return factor * _of_exponential(core.args[0], field)
    if core.has(abs(field)) and core.xreplace({field: -field}) == core:
        return factor * _of_even(core, field)
    if isinstance(core, sp.cos) and not (slope := core.args[0].diff(field)).has(field):
        return factor * sp.sin(core.args[0]) / slope
    base, power = core.as_base_exp()
    if isinstance(base, sp.cosh | sp.tanh) and not (slope := base.args[0].diff(field)).has(field):
        if isinstance(base, sp.cosh) and power == -2:
            return factor * sp.tanh(base.args[0]) / slope
        if isinstance(base, sp.tanh) and power == 2:
            return factor * (field - base / slope)
        if isinstance(base, sp.tanh) and power == 1:
            size = abs(base.args[0])
            return factor * (size + sp.log(1 + sp.exp(-2 * size))) / slope
    if base.is_polynomial(field) and not power.has(field):
        return factor * _of_power(base, power, field)
    # A power of a sum, times that sum's slope: as the capacities of van Genuchten and Haverkamp are.
    for base, power in (part.as_base_exp() for part in sp.Mul.make_args(core)):
        ratio = sp.powsimp(sp.powdenest(core / base**power / base.diff(field)))
        if base.is_Add and power != -1 and not ratio.has(field) and not power.has(field):
            return factor * ratio * base ** (power + 1) / (power + 1)
    raise _NoIntegral


def _of_even(formula: sp.Expr, field: Jet) -> sp.Expr:
    """Of a function of abs(field). Where it has no integral from 0, a `where` must keep the field from there."""
    outward = _integral(formula.xreplace({field: _SIZE}), _SIZE)
    powers = {power: sp.S.Zero for power in outward.atoms(sp.Pow) if power.base == _SIZE}
    outward = (outward - at_zero(outward.xreplace(powers), [_SIZE])).xreplace({_SIZE: abs(field)})
    return sp.Piecewise((-outward, field < 0), (outward, True))


def _of_power(base: sp.Expr, power: sp.Expr, field: Jet) -> sp.Expr:
    """As in the isotherms of Freundlich and Langmuir, and in a Lorentzian peak."""
    slope, level = base.diff(field), at_zero(base, [field])
    if not slope.has(field) and power != -1:
        if power.is_Integer and level != 0:
            # In this form a slope that is still to be fitted may be zero.
            return field * sum(base**-k * level ** (power + k) for k in range(1, -power)) / (-1 - power)
        if slope.is_number or level == 0:
            return base ** (power + 1) / ((power + 1) * slope)
    bend = slope.diff(field) / 2
    if bend == 0 or bend.has(field) or not power.is_Integer:
        raise _NoIntegral
    offset, least = sp.expand(slope / (2 * bend)), sp.expand(base - slope**2 / (4 * bend))
    if not (least / bend).is_nonnegative:
        raise _NoIntegral
    width = sp.sqrt(least / bend)
    total = width * sp.atan(offset / width) / least
    for k in range(1, -power):
        total = (offset / base**k + (2 * k - 1) * total) / (2 * k * least)
    return total


def _of_exponential(exponent: sp.Expr, field: Jet) -> sp.Expr:
    slope = exponent.diff(field)
    if not slope.has(field):
        return sp.exp(exponent) / slope
    sharpness = -slope.diff(field) / 2
    if sharpness.has(field) or not sharpness.is_nonnegative:
        raise _NoIntegral
    centre = sp.cancel(at_zero(slope, [field]) / (2 * sharpness))
    height = sp.exp(exponent.xreplace({field: centre}))
    return height * sp.sqrt(sp.pi / sharpness) / 2 * sp.erf(sp.sqrt(sharpness) * (field - centre))


def _by_branches(choice: sp.Piecewise, field: Jet) -> sp.Expr:
    """Each branch's integral, of the field held to where that branch applies."""
    (inside, test), *others = choice.args
    within, outside = _integral(inside, field), _integral(sp.Piecewise(*others), field)
    if not test.has(field):
        return sp.Piecewise((within, test), (outside, True))
    held, parts = field, []
    for relation in sp.And.make_args(test):
        if not hasattr(relation, "lts"):
            raise _NoIntegral
        for gap in _linear_gaps(relation.gts - relation.lts):
            if not (slope := gap.diff(field)).is_number:
                raise _NoIntegral
            level, (keep, leave) = -at_zero(gap, [field]) / slope, (sp.Max, sp.Min)[:: 1 if slope > 0 else -1]
            held = keep(held, level, evaluate=False)
            parts.append(outside.xreplace({field: leave(field, level, evaluate=False)}))
    return within.xreplace({field: held}) + sp.Add(*parts)


def _linear_gaps(gap: sp.Expr) -> list[sp.Expr]:
    """w - abs(T) > 0 as its two sides."""
    sizes = list(gap.atoms(sp.Abs))
    if len(sizes) == 1 and gap.coeff(sizes[0]).is_negative:
        return [gap.xreplace({sizes[0]: sign * sizes[0].args[0]}) for sign in (1, -1)]
    return [gap]
