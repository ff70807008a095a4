"""A boundary that stores its field, as a state of its own that the field is held at."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sympy as sp

from pdedsl.language.calculus import Jet, at_zero
from pdedsl.language.equations import name_velocities
from pdedsl.language.family import Condition, Family, Field, Quantity
from pdedsl.language.readings import reading_name


@dataclass(frozen=True)
class Store:
    """The state `name` starts as the state `of` does at one end."""

    name: str
    of: str
    axis: int
    side: int


def with_stores(family: Family) -> tuple[Family, tuple[Store, ...]]:
    """Each new field is the same all along the axis that it ends."""
    fields, conditions, quantities, stores = list(family.fields), list[Condition](), list(family.quantities), []
    for condition in family.conditions:
        if condition.kind != "storing":
            conditions.append(condition)
            continue
        field, axis = family.fields[family.field_names.index(condition.field)], family.axis(condition.axis)
        (highest,) = (jet for jet in condition.residual.atoms(Jet) if jet.along == ("t",) * field.time_order)
        rate = name_velocities(-at_zero(condition.residual, [highest]) / condition.residual.diff(highest))
        others = tuple(name for name in family.axis_names if name != axis.name)
        places = ((axis.name, sp.Rational(repr(axis.end(condition.side)))),)
        quantities.append(Quantity(reading_name(rate, places), rate, others, places))
        name = f"{field.name}@{axis.name}@{condition.side}"
        fields.append(Field(name, field.time_order, Jet.of(quantities[-1].name)))
        conditions.append(replace(condition, kind="stated", residual=Jet.of(field.name) - Jet.of(name)))
        for suffix in ("", "_t")[: field.time_order]:
            stores.append(Store(name + suffix, field.name + suffix, family.axes.index(axis), condition.side))
    changed = replace(family, fields=tuple(fields), conditions=tuple(conditions), quantities=tuple(quantities))
    return changed, tuple(stores)
