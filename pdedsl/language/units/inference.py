"""Finds the unit of each name and number from those that are stated, checks them, and converts where they differ.

In logarithms, terms that must have the same unit are linear equations, which elimination solves. A bare number is one
more unknown in them, so a name has a unit only where that follows whatever the numbers carry.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import sympy as sp
from lark import Token

from pdedsl.errors import InputError
from pdedsl.language.expressions import Evaluator, Leaf
from pdedsl.language.names import name_tokens
from pdedsl.language.source import Source
from pdedsl.language.syntax import Statements, parse
from pdedsl.language.units.angles import Angles, in_turns
from pdedsl.language.units.preferences import Preferences
from pdedsl.language.units.relations import Form, Relations, Term
from pdedsl.language.units.spelling import (
    TEMPERATURE,
    Unit,
    measure,
    named,
    parse_unit,
    product,
    radians_in,
    unit_of_heading,
    unit_text,
)
from pdedsl.language.units.temperatures import Scales


@dataclass(frozen=True)
class Units:
    names: Mapping[str, str] = field(default_factory=dict)
    conversions: dict[Leaf, tuple[sp.Expr, sp.Expr]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # Those that follow only if the bare numbers have none. The values are in these all the same.
    presumed: Mapping[str, str] = field(default_factory=dict)
    shifts: Mapping[int, sp.Expr] = field(default_factory=dict)


class _Reduced(NamedTuple):
    """A unit, times the units of some leaves that are still open."""

    unit: Unit
    open: Form

    def times(self, other: _Reduced, power: Fraction | int) -> _Reduced:
        return _Reduced(product((self.unit, 1), (other.unit, power)), product((self.open, 1), (other.open, power)))


def read_units(evaluate: Evaluator, statements: Statements) -> Units:
    """A text that states no unit is never converted or refused, and has only those that follow from the data's."""
    source, scope = evaluate.source, evaluate.scope
    declared: dict[Leaf, Unit] = {name: parse_unit(text) or {} for name, text in source.context.declared}
    stated = declared | _stated(source, statements)
    texts = {name: text for name, text in source.context.units if name in scope.names}
    # A coulomb and a farad are rarer than a temperature, unless the text itself has them.
    degrees = {"C", "F"} - {name for unit in stated.values() for name in unit}
    degrees = degrees if any(measure(unit).dimension == TEMPERATURE for unit in stated.values()) else set()
    headings = {name: unit_of_heading(f"deg{text}" if text in degrees else text) for name, text in texts.items()}
    of_data: dict[Leaf, Unit] = {name: unit for name, unit in headings.items() if unit is not None}
    if not stated and not of_data:
        return Units()
    for name in (
        name
        for name in of_data
        if name in stated and measure(of_data[name]).dimension != measure(stated[name]).dimension
    ):
        ours, theirs = unit_text(stated[name]), unit_text(of_data[name])
        cause = f"the units cannot agree: `{name}` is in {ours}, but the data have it in {theirs}"
        token = next(token for token in name_tokens(statements.of_kind("given", "lumped")) if token == name)
        raise source.error(token, cause, "check this unit and the heading")
    # Mistakes in the formulas are named first.
    for definition in (definition for definition in scope.definitions.values() if not definition.parameters):
        evaluate.defined(definition)
    for line in (*scope.equations.values(), *statements.of_kind("condition")):
        for side in line.children[:2]:
            evaluate.scalar(side, normal=(evaluate.coordinates[0], 0))
    for line in (line for line in statements.simulate if line.data == "equality" and stated):
        own = {
            str(other.children[0].children[0]): sp.Dummy() for other in statements.simulate if other.data != "observe"
        }
        evaluate.scalar(line.children[1], {name: value for name, value in own.items() if name not in scope.names})
    written = of_data | stated
    known = {leaf: in_turns(unit) for leaf, unit in written.items()} if stated else written
    inference = _Inference(evaluate, Relations(evaluate, statements, bool(stated)), known)
    conflicts = inference.solve()
    if stated:
        units = inference.converting(conflicts, statements, written)
        for name in (name for name, unit in headings.items() if unit is None and name in units.names):
            cause = f"the data have {name} in '{texts[name]}', which is no known unit"
            raise InputError(f"{cause}, and the family needs one; write it as in `{name} [{units.names[name]}]`")
        return units
    is_coherent = all(term in inference.relations.pure or _is_one(gap) for _, term, gap in conflicts)
    found = {name: inference.reduced({name: Fraction(1)}) for name in (inference.names if is_coherent else of_data)}
    return Units({str(name): unit_text(own.unit) for name, own in found.items() if not own.open and own.unit})


def states_units(source: Source) -> bool:
    return bool(_stated(source, parse(source)))


def _stated(source: Source, statements: Statements) -> dict[Leaf, Unit]:
    stated: dict[Leaf, Unit] = {}
    for line in (*statements.model, *statements.simulate):
        for node in line.iter_subtrees_topdown():
            for token in (child for child in node.children if isinstance(child, Token) and child.type == "UNIT"):
                if (unit := parse_unit(token[1:-1])) is None:
                    raise source.error(token, "this is not a unit", "write one as in [m^2/s] or [W/(m*K)]")
                for name in (name for name in unit if not named(name)):
                    raise source.error(token, f"unknown unit '{name}'", "use a symbol or a name, as in mm, min or degC")
                stated[str(node.children[0]) if node.data == "declared" else (node.meta.line, node.meta.column)] = unit
    return stated


def _is_one(unit: Unit) -> bool:
    own = measure(unit)
    return not own.dimension and math.isclose(own.scale, 1)


class _Inference:
    def __init__(self, evaluate: Evaluator, relations: Relations, known: dict[Leaf, Unit]) -> None:
        self.evaluate, self.relations, self.known, scope = evaluate, relations, known, evaluate.scope
        self.solved = {leaf: _Reduced(unit, {}) for leaf, unit in known.items()}
        # Their units are the common ones, in this order.
        self.of_data = ["t", *scope.axes, *scope.equations]
        plain = [name for name, definition in scope.definitions.items() if not definition.parameters]
        self.names = [*self.of_data, *plain, *scope.inputs]

    def reduced(self, form: Form) -> _Reduced:
        total = _Reduced({}, {})
        for leaf, power in form.items():
            total = total.times(self.solved.get(leaf, _Reduced({}, {leaf: Fraction(1)})), power)
        return total

    def solve(self) -> list[tuple[Term, Term, Unit]]:
        """Gives the pairs of terms whose units differ, and the quotient of those."""
        pairs = [(terms[0], other) for terms in self.relations.alike for other in terms[1:]]
        pairs += [(Term({}, term.tree), term) for term in self.relations.pure]
        conflicts, phases = [], {own for argument in self.relations.angles for own in argument.addends()}
        for first, second in pairs:
            gap = self.reduced(second.form).times(self.reduced(first.form), -1)
            if not gap.open:
                conflicts += [(first, second, gap.unit)] if gap.unit else []
                continue
            addends = [*first.addends(), *second.addends()]
            leaf = self._pivot(gap.open, {own.leaf for own in addends})
            if phases.issuperset(addends) and leaf not in (own.leaf for own in addends):
                # A phase in degrees says nothing of the factors in the w*t beside it.
                lone = {name for own in addends if own.leaf for name in self.reduced(own.form).unit if radians_in(name)}
                gap = _Reduced({name: power for name, power in gap.unit.items() if name not in lone}, gap.open)
            value = _Reduced({}, {leaf: Fraction(1)}).times(gap, -1 / gap.open[leaf])
            for other, own in self.solved.items():
                if leaf in own.open:
                    self.solved[other] = own.times(gap, -own.open[leaf] / gap.open[leaf])
            self.solved[leaf] = value
        return conflicts

    def _pivot(self, leaves: Form, addends: set[Leaf | None]) -> Leaf:
        """The leaf to solve for.

        A number that is only a factor stays open for as long as it can: then it has no unit.
        """

        def rank(leaf: Leaf) -> int:
            if isinstance(leaf, str):
                return 1 if leaf in self.of_data else 2
            return 3 if leaf in addends or leaf not in self.relations.numbers else 0

        return max(leaves, key=rank)

    def converting(
        self, conflicts: list[tuple[Term, Term, Unit]], statements: Statements, written: Mapping[Leaf, Unit]
    ) -> Units:
        units = self._chosen()
        angles = Angles(self.evaluate, self.relations, self.known, units)
        for first, second, gap in conflicts:
            if measure(angles.without(gap, second)).dimension:
                self._refuse(first, second)
        units = angles.settled()
        scales = Scales(self.evaluate, statements, self.relations, self.known, units, self._is_temperature)
        units |= scales.units
        common = _CommonUnits([units[leaf] for leaf in (*self.of_data, *self.known)], angles.radians)
        degree = common.scale({"K": Fraction(1)})
        conversions = {
            leaf: (common.factor(unit), _shift(scales.of_names.get(leaf, 0) / degree)) for leaf, unit in units.items()
        }
        for name in self.evaluate.scope.equations:
            conversions[f"{name}_t"] = (conversions[name][0] / conversions["t"][0], sp.S.Zero)
        is_certain = {leaf: not self.reduced({leaf: Fraction(1)}).open for leaf in units}
        texts = {
            name: unit_text(written.get(name, units[name]))
            for name in self.names
            if units[name] and name not in scales.unclear
        }
        names = {name: text for name, text in texts.items() if is_certain[name]}
        presumed = {
            name: text for name, text in texts.items() if name in self.evaluate.scope.inputs and name not in names
        }
        derived = {name: texts[name] for name in self._derived() if name in texts and name not in names}
        listed = ", ".join(f"{name} is in {text}" for name, text in (presumed | derived).items())
        notes = [f"if the bare numbers have no unit, {listed}"] if listed else []
        # The numbers of the simulate block plainly have the unit of the name that they set.
        drawn = {line.meta.line for line in statements.simulate}
        for leaf, tree in self.relations.numbers.items():
            # Only a compound unit can surprise.
            if (
                leaf not in self.known
                and tree.meta.line not in drawn
                and is_certain[leaf]
                and len(units[leaf]) > 1
                and units[leaf] not in self.known.values()
            ):
                notes.append(f"{tree.children[0]} on line {tree.meta.line} is taken to be in {unit_text(units[leaf])}")
        conversions = {leaf: pair for leaf, pair in conversions.items() if pair != (1, 0)}
        shifts = {node: _shift(kelvins / degree) for node, kelvins in scales.of_nodes.items()}
        return Units(names, conversions, tuple(notes), presumed, shifts)

    def _is_temperature(self, term: Term) -> bool:
        return measure(self.reduced(term.form).unit).dimension == TEMPERATURE

    def _derived(self) -> list[str]:
        """The definitions whose unit comes from constants alone, and not from numbers alone."""
        inputs = self.evaluate.scope.inputs
        named = {
            name: [leaf for leaf in term.form if isinstance(leaf, str)] for name, term in self.relations.defined.items()
        }
        return [name for name, own in named.items() if own and all(inputs.get(leaf) == () for leaf in own)]

    def _refuse(self, first: Term, second: Term) -> None:
        source = self.evaluate.source
        wanted, found = (self.reduced(term.form) for term in (first, second))
        cause = f"`{source.excerpt(second.tree)}` is in {unit_text(found.unit)}"
        if second in self.relations.pure:
            raise source.error(second.tree, f"{cause}, but can have no unit here", "divide it by a value in that unit")
        cause += f", but `{source.excerpt(first.tree)}` is in {unit_text(wanted.unit)}"
        of_data = ", ".join(f"{name} in {text}" for name, text in source.context.units)
        hint = "check the term and the stated units" + (f"; the data have {of_data}" if of_data else "")
        raise source.error(second.tree, f"the units cannot agree: {cause}", hint)

    def _chosen(self) -> dict[Leaf, Unit]:
        """A unit for every leaf. One that is inferred is put in the terms of the data, or else of the text."""
        own = [name for name in self.names if name in self.known and name not in self.evaluate.scope.inputs]
        preferences = Preferences([self.known[name] for name in own], list(self.known.values()))
        terms = [term for terms in (*self.relations.alike, self.relations.pure) for term in terms]
        leaves, chosen = sorted({leaf for term in terms for leaf in term.form}, key=str), dict[Leaf, Unit]()
        for leaf in dict.fromkeys([*self.names, *self.known, *self.relations.numbers, *leaves]):
            unit, opposite = self.reduced({leaf: Fraction(1)}).unit, self._stated_opposite(leaf)
            if leaf in self.known:
                chosen[leaf] = unit
            elif leaf in self.evaluate.scope.equations and opposite:
                chosen[leaf] = opposite
            elif measure(unit).dimension == TEMPERATURE:
                chosen[leaf] = preferences.spelled(unit)
            elif leaf in self.of_data:
                chosen[leaf] = unit if unit in self.known.values() else preferences.spelled(unit)
            else:
                stays = opposite is not None or any(unit == chosen[name] for name in self.of_data)
                chosen[leaf] = unit if stays else preferences.spelled(unit)
            preferences.register(chosen[leaf])
        for leaf, beside in self._neighbours().items():
            if stated := [chosen[other] for other in beside if isinstance(other, str) or other in self.known]:
                chosen[leaf] = preferences.beside(stated).spelled(chosen[leaf])
        return chosen

    def _neighbours(self) -> dict[Leaf, list[Leaf]]:
        """For each bare number that meets constants alone, and each definition that one leaves uncertain: those.

        No unit is printed for either, so the data's must not decide it.
        """
        found: dict[Leaf, list[Leaf]] = {}
        for terms in (*self.relations.alike, *([term] for term in self.relations.pure)):
            if terms[0].leaf not in self.relations.defined:
                leaves = [leaf for term in terms for leaf in term.form]
                for leaf in (leaf for leaf in leaves if leaf in self.relations.numbers):
                    found.setdefault(leaf, []).extend(leaves)
        for name in (name for name in self._derived() if self.reduced({name: Fraction(1)}).open):
            found[name] = list(self.relations.defined[name].form)
        return {
            leaf: beside
            for leaf, beside in found.items()
            if leaf not in self.known and not set(beside) & set(self.of_data)
        }

    def _stated_opposite(self, leaf: Leaf) -> Unit | None:
        """The unit of a stated name or number that it is set against alone, as a bound, a start or a definition is."""
        pairs = [[term.form for term in terms] for terms in self.relations.alike if len(terms) == 2]
        own = [pair for pair in pairs if {leaf: 1} in pair]
        return next((unit for pair in own for other, unit in self.known.items() if {other: 1} in pair), None)


class _CommonUnits:
    """A coherent system in which the first of these units that are independent of each other have the size 1.

    The `angles` become radians, of which each has so many.
    """

    def __init__(self, units: list[Unit], angles: Mapping[str, float]) -> None:
        self.bases = [(name, {name: Fraction(1)}, 1 / size) for name, size in angles.items()]
        for name in dict.fromkeys(name for unit in units for name in unit):
            dimension, size = self._left({name: Fraction(1)})
            if dimension:
                self.bases.append((next(iter(dimension)), dimension, size))

    def _left(self, unit: Unit) -> tuple[dict[str, Fraction], float]:
        """The dimension and the size that remain of a unit when the bases are divided out."""
        dimension, size = dict(measure(unit).dimension), measure(unit).scale
        for pivot, own, scale in self.bases:
            power = dimension.get(pivot, 0) / own[pivot]
            dimension, size = product((dimension, 1), (own, -power)), size / scale ** float(power)
        return dimension, size

    def factor(self, unit: Unit) -> sp.Rational:
        return _exact(self._left(unit)[1])

    def scale(self, unit: Unit) -> float:
        """In SI, of the common unit of this kind."""
        return measure(unit).scale / self._left(unit)[1]


def _shift(value: float) -> sp.Rational:
    """Exactly 160/9, say, where rounding is all that parts the value from that."""
    simple = Fraction(value).limit_denominator(1000)
    return sp.Rational(simple if math.isclose(simple, value, rel_tol=1e-9) else f"{value:.12g}")


def _exact(value: float) -> sp.Rational:
    """Factors such as 1/3600 and 3600 must cancel."""
    if not math.isfinite(value):
        raise InputError("the stated units differ by too much to be converted")
    forward, backward = f"{value:.12g}", f"{1 / value:.12g}"
    return sp.Rational(forward) if len(forward) <= len(backward) else 1 / sp.Rational(backward)
