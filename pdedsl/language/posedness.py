"""Refuses ill-posed equations, and bounds the sign of unknowns by the same rule."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import sympy as sp

from pdedsl.language.calculus import TIME, Apply, Jet, derivative_order, plain, pointwise, without_deltas
from pdedsl.language.family import Axis, Condition, Field, Unknown
from pdedsl.language.source import Source


def coefficient(rate: sp.Expr, field: str, axis: str, order: int) -> sp.Expr:
    """What multiplies one pure derivative when the equation is linearised."""
    expanded = pointwise(rate)
    jets = [jet for jet in expanded.atoms(Jet) if jet.field == field and jet.along == (axis,) * order]
    if not jets:
        return sp.S.Zero
    real = sp.Dummy(real=True)
    return without_deltas(expanded.xreplace({jets[0]: real}).diff(real).xreplace({real: jets[0]}))


def sampled_signs(value: sp.Expr, axes: tuple[Axis, ...], unknowns: tuple[Unknown, ...]) -> set[int]:
    """The signs of the real part over a spread of places, states and allowed coefficients."""
    value = value.replace(Apply, lambda name, *_: name)
    by_symbol = {plain(unknown.name): unknown for unknown in unknowns}
    ranges = {axis.symbol: axis.ends if axis.bounds else (0.0, 1.0) for axis in axes}
    signs = set()
    symbols = sorted(value.free_symbols, key=str)
    for trial in range(24):
        point = {}
        for index, symbol in enumerate(symbols):
            share = (0.5 + trial * math.sqrt(2 + 3 * index)) % 1
            size = 10 ** (4 * ((7 * share) % 1) - 2)
            if symbol in ranges:
                point[symbol] = ranges[symbol][0] + (0.01 + 0.98 * share) * (ranges[symbol][1] - ranges[symbol][0])
            elif symbol in by_symbol:
                point[symbol] = min(
                    max(size * (1 if share < 0.5 else -1), by_symbol[symbol].lower), by_symbol[symbol].upper
                )
            else:
                point[symbol] = size * (-1 if isinstance(symbol, Jet) and share > 0.5 else 1)
        try:
            real = complex(value.xreplace({symbol: sp.Float(number) for symbol, number in point.items()})).real
        except (TypeError, ValueError, OverflowError):
            continue
        if math.isfinite(real) and real:
            signs.add(1 if real > 0 else -1)
    return signs


def bound_signs(
    source: Source, fields: tuple[Field, ...], axes: tuple[Axis, ...], unknowns: tuple[Unknown, ...], backward: bool
) -> tuple[Unknown, ...]:
    for field, axis in itertools.product(fields, axes):
        if field.time_order == 0:
            continue
        order, damping = _damping(field, axis, backward)
        if not order:
            continue
        unknowns = _bound(damping, axes, unknowns)
        if sampled_signs(damping, axes, unknowns) == {-1} and not _is_cross_diffusion(field, fields, axis, order):
            term = Jet.of(field.name, [axis.name] * order)
            way = "backward" if backward else "forward"
            cause = f"ill posed {way} in time: the {term} term amplifies ever shorter waves without limit"
            hint = f"check the sign of {term}, or add a higher derivative that damps it"
            if order == 2 and field.time_order == 1 and not backward:
                hint += "; to run time backward, give a condition at the last time"
            raise source.error(field.span, cause, hint)
    for axis in axes:
        _check_coupling(source, fields, axis, backward)
    return unknowns


def require_level(source: Source, fields: tuple[Field, ...], conditions: tuple[Condition, ...]) -> None:
    """A steady field that appears only differentiated is fixed up to a constant at best."""
    formulas = [pointwise(field.rate) for field in fields] + [condition.residual for condition in conditions]
    for field in fields:
        if not any(jet.field == field.name and not jet.along for formula in formulas for jet in formula.atoms(Jet)):
            cause = f"no unique solution: slope, flux or periodic boundaries alone leave the level of {field.name} open"
            raise source.error(
                field.span,
                cause,
                f"state a value of {field.name} at some boundary, or add a term in {field.name} itself",
            )


def bound_squares(unknowns: tuple[Unknown, ...], formulas: list[sp.Expr]) -> tuple[Unknown, ...]:
    """Takes the positive root of a constant that appears only squared, as c in u_tt = c^2*u_xx."""

    def is_squared(symbol: sp.Symbol) -> bool:
        return all(formula.xreplace({symbol: -symbol}) == formula for formula in formulas)

    return tuple(
        replace(unknown, lower=0.0)
        if unknown.lower < 0 < unknown.upper and is_squared(plain(unknown.name))
        else unknown
        for unknown in unknowns
    )


def _damping(field: Field, axis: Axis, backward: bool) -> tuple[int, sp.Expr]:
    """The highest even order with a real coefficient, and that coefficient signed so that positive is well posed."""
    highest = derivative_order(field.rate, field.name, axis.name)
    for order in range(highest - highest % 2, 0, -2):
        value = coefficient(field.rate, field.name, axis.name, order)
        value = sp.re(value) if value.has(sp.I) else value
        if value != 0:
            return order, value * (-1) ** (order // 2 + 1 + (backward and field.time_order == 1))
    return 0, sp.S.Zero


def _bound(damping: sp.Expr, axes: tuple[Axis, ...], unknowns: tuple[Unknown, ...]) -> tuple[Unknown, ...]:
    for step in damping.atoms(sp.Piecewise):
        for value, _ in step.args:
            unknowns = _bound(damping.xreplace({step: value}), axes, unknowns)
        return unknowns
    factors = sp.Mul.make_args(
        sp.factor_terms(
            damping.replace(Apply, lambda name, *rest: name if not any(rest[len(rest) // 2 :]) else sp.Dummy())
        )
    )
    odd = {factor.as_base_exp()[0] for factor in factors if factor.as_base_exp()[1].is_odd}
    free = [unknown for unknown in unknowns if plain(unknown.name) in odd and unknown.lower < 0 < unknown.upper]
    for flipped in (None, *free[:1]):
        trial = tuple(
            unknown
            if unknown not in free
            else replace(unknown, upper=0.0)
            if unknown is flipped
            else replace(unknown, lower=0.0)
            for unknown in unknowns
        )
        # A coefficient such as D*u changes sign with the state; its sign is then judged where u is positive.
        positive_state = damping.xreplace({jet: abs(jet) for jet in damping.atoms(Jet)} | {TIME: abs(TIME)})
        if free and sampled_signs(positive_state, axes, trial) == {1}:
            return trial
    return unknowns


def _is_cross_diffusion(field: Field, fields: tuple[Field, ...], axis: Axis, order: int) -> bool:
    return any(derivative_order(field.rate, other.name, axis.name) >= order for other in fields if other is not field)


def _check_coupling(source: Source, fields: tuple[Field, ...], axis: Axis, backward: bool) -> None:
    """Where the highest derivatives of a system have plain numbers before them, their matrix decides."""
    if len(fields) < 2 or any(field.time_order != 1 for field in fields):
        return
    order = max(derivative_order(row.rate, column.name, axis.name) for row in fields for column in fields)
    matrix = [[coefficient(row.rate, column.name, axis.name, order) for column in fields] for row in fields]
    if order < 1 or not all(entry.is_number for row in matrix for entry in row):
        return
    import numpy as np  # Only systems need it, and `check` should start fast.

    growth = np.linalg.eigvals(np.array(matrix, complex) * 1j**order * (-1 if backward else 1))
    if growth.real.max() > 1e-6 * abs(growth).max():
        cause = f"ill posed: together, the derivatives of order {order} in {axis.name} amplify ever shorter waves"
        raise source.error(fields[0].span, cause, "check the signs of the terms that couple the fields")
