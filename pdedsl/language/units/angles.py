"""Degrees and turns, which become radians unless the text converts them itself, as `2*pi*f` and `pi*a/180` do."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

from lark import Token, Tree

from pdedsl.language import builtins
from pdedsl.language.expressions import Evaluator, Leaf
from pdedsl.language.source import FamilyError
from pdedsl.language.units.relations import Relations, Term
from pdedsl.language.units.spelling import Unit, counts_turns, measure, product, radians_in


def in_turns(unit: Unit) -> Unit:
    """With rpm as turn/min."""

    def spelled(name: str) -> Unit:
        if not counts_turns(name):
            return {name: Fraction(1)}
        per_second = math.isclose(measure({name: Fraction(1)}).scale, math.tau)
        return {"turn": Fraction(1), "s" if per_second else "min": Fraction(-1)}

    return product(*((spelled(name), power) for name, power in unit.items()))


class Angles:
    """An angle is a dimension of its own until a sine, or a sum with radians, needs it as a plain number.

    `radians` holds the size of each unit that is converted.
    """

    def __init__(
        self, evaluate: Evaluator, relations: Relations, known: Mapping[Leaf, Unit], units: Mapping[Leaf, Unit]
    ) -> None:
        self.source, self.relations, self.known, self.units = evaluate.source, relations, known, units
        self.radians: dict[str, float] = {}
        self._by_hand: set[str] = set()
        for term in (term for argument in relations.angles for term in argument.addends()):
            stated = [leaf for leaf in term.form if leaf in known or leaf in evaluate.scope.equations]
            for name, size in _angles_in(product(*((units[leaf], term.form[leaf]) for leaf in stated))).items():
                if self._converts(term, size):
                    self._by_hand.add(name)
                else:
                    self.radians[name] = size
                if name in self._by_hand and name in self.radians:
                    cause = f"an angle in {name} is converted by hand in one place, and not in another"
                    raise self.source.error(term.tree, cause, "write it in the same way everywhere")

    def _converts(self, term: Term, size: float) -> bool:
        """Whether it has the factor pi, or else `size` to three digits, as 6.28 is."""
        number = 1.0
        for factor, power in term.factors():
            if not factor.form and factor.tree in builtins.CONSTANTS:
                return True
            if factor.leaf in self.relations.numbers and factor.leaf not in self.known:
                number *= self.relations.value(factor.leaf) ** power
        return math.isclose(number, size, rel_tol=5e-3)

    def without(self, gap: Unit, term: Term) -> Unit:
        """The quotient of two terms' units, less the angles in it, which are converted from now on."""
        rest = {name: power for name, power in gap.items() if name not in _angles_in(gap)}
        if measure(rest).dimension or self._by_hand & set(gap):
            return gap
        for name, size in _angles_in(gap).items():
            if size == math.tau and name not in self.radians:
                raise self._doubt(term.tree)
            self.radians[name] = size
        return rest

    def settled(self) -> dict[Leaf, Unit]:
        """The units, where an angle that is converted stays only in what is itself one, or its rate."""
        units = dict(self.units)
        added = {own.leaf for terms in self.relations.alike for term in terms for own in term.addends()}
        for leaf in (leaf for leaf in units if leaf not in self.known):
            is_factor = leaf in self.relations.numbers and leaf not in added
            cancelled = [name for name in self.radians if is_factor or units[leaf].get(name) != 1]
            units[leaf] = {name: power for name, power in units[leaf].items() if name not in cancelled}
            turns = {name for name, size in _angles_in(units[leaf]).items() if size == math.tau}
            if is_factor and turns - self._by_hand:
                raise self._doubt(self.relations.numbers[leaf])
        return units

    def _doubt(self, tree: Tree | Token) -> FamilyError:
        hint = "declare the speed in 1/min or Hz to count turns, or in rad/s; data in rpm are converted to either"
        return self.source.error(tree, "a turn may count as 1 here, or as 2*pi radians", hint)


def _angles_in(unit: Unit) -> dict[str, float]:
    return {name: size for name in unit if (size := radians_in(name)) and size != 1}
