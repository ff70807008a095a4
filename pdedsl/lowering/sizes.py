"""The natural size of each unknown, by dimensional analysis: the value at which its term matters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

import numpy as np
import sympy as sp

from pdedsl.language.calculus import Apply, Diff, Jet, additive_terms
from pdedsl.language.family import Family


def _departures(terms: list[sp.Basic]) -> list[tuple[int, int, str]]:
    """Pairs of terms c*u and -c*level, as in V - E. Together they are as large as the change of u, not as u."""
    pairs = []
    for (first, term), (second, other) in itertools.permutations(enumerate(terms), 2):
        jets = list(term.atoms(Jet))
        if len(jets) == 1 and not jets[0].along and not other.has(Jet) and not (factor := term / jets[0]).has(Jet):
            level = -other / factor
            if (level.is_Symbol or isinstance(level, Apply) or level.is_positive) and not level.has(
                *factor.free_symbols
            ):
                pairs.append((first, second, jets[0].field))
    return pairs[:1]


def natural_sizes(family: Family, sizes: Mapping[str, float], changes: Mapping[str, float]) -> dict[str, float]:
    """`sizes` are typical values of fields, coordinates and givens; `changes` are how much fields and coordinates vary.

    The terms of every sum should be alike in size, and what a function such as exp takes should be about 1. In
    logarithms these are linear equations, so the answer follows any change of units exactly. A field or an axis that
    has no value here is found with the unknowns.
    """
    expected = {unknown.name: abs(unknown.expected) for unknown in family.unknowns if unknown.expected}
    sizes, readings = {**sizes, **expected}, {entry.name: entry for entry in family.quantities}
    names = [unknown.name for unknown in family.unknowns if unknown.name not in expected]
    names += [name for name in (*family.field_names, *family.axis_names) if name not in changes]
    balances: list[np.ndarray] = []

    def known(value: float) -> np.ndarray:
        return np.append(np.zeros(len(names)), math.log(value) if value > 0 else 0.0)

    def named(name: str) -> np.ndarray:
        return np.eye(len(names) + 1)[names.index(name)] if name in names else known(sizes.get(name, 1.0))

    def per(*along: str) -> np.ndarray:
        return sum((named(name) if name in names else known(changes.get(name, 1.0)) for name in along), known(1))

    def extent(axis: str) -> np.ndarray:
        return per(axis) + known(1 if axis in names else 6)

    def alike(parts: list[sp.Basic], target: np.ndarray | None = None, parts_add: bool = False) -> np.ndarray:
        forms = [size(part) for part in parts if part != 0] or [known(1)]
        for first, second, field in _departures([part for part in parts if part != 0]) if parts_add else ():
            balances.append(forms[second] - forms[first])
            if field in changes:
                share = min(per(field) - known(sizes.get(field, 0)), known(1), key=sum)
                forms[first] = forms[second] = forms[first] + share
        plain = [form for form in forms if not form[:-1].any()]
        target = target if target is not None else max(plain, key=lambda form: form[-1]) if plain else forms[0]
        balances.extend(form - target for form in forms)
        return target

    def size(node: sp.Basic) -> np.ndarray:
        if node.is_number:
            return known(abs(complex(node)))
        if isinstance(node, Jet) and (reading := readings.get(node.field)):
            for axis, place in (pair for pair in reading.places if not pair[1].is_number):
                alike([place], named(axis))
            return size(reading.formula) + sum(map(extent, reading.over), known(1)) - per(*node.along)
        if isinstance(node, Jet):
            field, along = (
                (node.field, node.along) if node.field in family.field_names else (node.field[:-2], (*node.along, "t"))
            )
            return per(field) - per(*along) if along else named(field)
        if isinstance(node, sp.Symbol):
            return named(node.name)
        if isinstance(node, Apply):
            return named(node.function) - sum(k * per(str(a)) for a, k in zip(node.arguments, node.orders, strict=True))
        if isinstance(node, Diff):
            return size(node.args[0]) - per(*[node.args[1].name] * int(node.args[2]))
        if isinstance(node, sp.Mul):
            return np.sum([size(factor) for factor in node.args], axis=0)
        if isinstance(node, sp.Pow):
            if node.exp.is_number:
                return complex(node.exp).real * size(node.base)
            alike([node.exp], known(1))
            return size(node.base)
        if isinstance(node, sp.Piecewise):
            for relation in node.atoms(sp.Rel):
                alike(list(relation.args))
            return alike([value for value, _ in node.args])
        if isinstance(node, sp.Add | sp.Max | sp.Min | sp.Abs | sp.re | sp.im | sp.conjugate):
            return alike(list(node.args), parts_add=node.is_Add)
        alike(list(node.args), known(1))
        return known(1)

    for field in family.fields:
        rate = per(field.name) - per(*"t" * field.time_order) if field.time_order else None
        alike(additive_terms(field.rate), rate, parts_add=True)
    for condition in family.conditions:
        if condition.kind in ("stated", "storing"):
            size(condition.residual)
    for start in family.starts:
        if start.value is not None:
            alike([start.value], size(Jet.of(start.field)))
    for name in (name for name in family.observed if name in changes):
        # Beside an offset, what varies need only be as large as the change.
        terms = sp.Add.make_args(readings[name].formula)
        has_offset = not all(term.has(Jet) for term in terms)
        for term in terms:
            alike([term], per(name) if has_offset and not term.is_Symbol else named(name))
    matrix = np.array([*balances, known(1)])
    logs = np.linalg.lstsq(matrix[:, :-1], -matrix[:, -1])[0] if names else ()
    return dict(zip(names, np.exp(np.clip(logs, -300, 300)).tolist(), strict=True)) | expected
