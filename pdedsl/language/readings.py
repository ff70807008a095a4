"""Values at a place and integrals. Formulas hold each as one jet, whose name is its own spelling."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import sympy as sp

from pdedsl.language.calculus import TIME, Jet, plain, pointwise, total_derivative
from pdedsl.language.family import Family, Quantity
from pdedsl.language.names import AREA_POWERS, Scope
from pdedsl.language.printing import formula as spelled
from pdedsl.language.source import Span


def reading_name(value: sp.Expr, places: Iterable[tuple[str, sp.Expr]], over: Sequence[str] = ()) -> str:
    if over:
        text = f"integral({spelled(value)}, {', '.join(over)})"
    else:
        inner = spelled(value) if value.is_Symbol else f"({spelled(value)})"
        text = f"{inner}({', '.join(f'{axis}={spelled(place)}' for axis, place in places)})"
    # A jet's name keeps the plain sign for itself.
    return text.replace("'", "′")


class Readings:
    """Those that a text has asked for so far, each after the ones that it uses."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.found = scope, dict[str, Quantity]()
        # For each `mean`: its axes, whether it covers all of them, and where it stands.
        self.means: list[tuple[tuple[str, ...], bool, Span]] = []

    def axes_of(self, value: sp.Expr) -> tuple[str, ...]:
        """Along which it varies."""
        varying = {axis for axis in self.scope.axes if value.has(plain(axis))}
        for jet in value.atoms(Jet):
            if jet.field in self.found:
                varying |= set(self.found[jet.field].axes)
            elif jet.field not in self.scope.lumped and jet.field.removesuffix("_t") not in self.scope.lumped:
                varying |= set(self.scope.axes)
        return tuple(axis for axis in self.scope.axes if axis in varying)

    def at(self, value: sp.Expr, places: Mapping[str, sp.Expr], span: Span) -> sp.Expr:
        kept = tuple((axis, places[axis]) for axis in self.axes_of(value) if axis in places)
        if not value.has(Jet) and not value.atoms(sp.Function) - value.atoms(sp.exp, sp.sin, sp.cos):
            return value.xreplace({plain(axis): place for axis, place in kept})
        factor, value = value.as_coeff_Mul()
        return factor * (self._jet(Quantity(reading_name(value, kept), value, (), kept, span=span)) if kept else value)

    def integral(self, value: sp.Expr, over: Sequence[str], span: Span) -> sp.Expr:
        factor, value = value.as_coeff_Mul()
        powers = {axis: AREA_POWERS[shape] for axis, shape in self.scope.shapes.items() if axis in over}
        area = sp.Mul(*[2 * power * sp.pi * plain(axis) ** power for axis, power in powers.items()])
        return factor * self._jet(Quantity(reading_name(value, (), over), area * value, (), (), tuple(over), span))

    def _jet(self, reading: Quantity) -> Jet:
        gone = {*reading.over, *dict(reading.places)}
        axes = tuple(axis for axis in self.axes_of(reading.formula) if axis not in gone)
        self.found.setdefault(reading.name, replace(reading, axes=axes))
        return Jet.of(reading.name)

    def rate_of(self, value: sp.Expr) -> sp.Expr:
        """The derivative in time. That of a reading is the reading of the derivative."""
        rate = total_derivative(pointwise(value), TIME)
        changes = {}
        for jet in (jet for jet in rate.atoms(Jet) if jet.field in self.found and "t" in jet.along):
            reading = self.found[jet.field]
            inner = self.rate_of(reading.formula)
            own = self._jet(replace(reading, name=f"({reading.name})_t ", formula=inner)) if inner != 0 else None
            changes[jet] = own.derived(*(axis for axis in jet.along if axis != "t")) if own else sp.S.Zero
        return rate.xreplace(changes)


def names_behind(family: Family, measured: Collection[str]) -> set[str]:
    """Those that the solution of the equations depends on, or else these measured definitions do."""
    formulas = [entry.rate for entry in family.fields] + [condition.residual for condition in family.conditions]
    formulas += [start.value for start in family.starts if start.value is not None]
    own = [entry for entry in family.quantities if entry.name in measured]
    own += needed_by([*formulas, *(entry.formula for entry in own)], family.quantities)
    formulas += [formula for entry in own for formula in (entry.formula, *(place for _, place in entry.places))]
    return {symbol.name for formula in formulas for symbol in formula.free_symbols}


def needed_by(formulas: Iterable[sp.Expr], quantities: Sequence[Quantity]) -> tuple[Quantity, ...]:
    """The readings that these formulas use, directly or through others, in order."""
    names = {jet.field for formula in formulas for jet in formula.atoms(Jet)}
    for entry in reversed(quantities):
        if entry.name in names:
            names |= {jet.field for jet in entry.formula.atoms(Jet)}
    return tuple(entry for entry in quantities if entry.name in names)
