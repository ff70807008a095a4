"""Finds the zero from which each temperature counts, and the places in the text where it must move.

A sum needs no conversion: it counts from the sum of its terms' zeros, which is none for a difference. The sides of an
equation must count from the same zero, and what is multiplied, raised or given to a function from absolute zero. Where
scales meet, that takes a shift. Where a value in degC stands alone as a factor, the law may be one in kelvin or one in
Celsius, so it is refused unless the zero makes no difference.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from typing import Literal

import sympy as sp
from lark import Tree

from pdedsl.language.calculus import Jet, pointwise
from pdedsl.language.expressions import Evaluator, Leaf
from pdedsl.language.names import name_tokens
from pdedsl.language.source import FamilyError
from pdedsl.language.syntax import Statements
from pdedsl.language.units.relations import Relations, Term
from pdedsl.language.units.spelling import Unit, measure, unit_text

_KELVIN = {"K": Fraction(1)}
# In kelvin: the rounding of a zero that is added by hand, as 273 is; and that of arithmetic.
_ROUGHLY, _EXACTLY, _DIGITS = 0.5, 1e-6, 8


@dataclass(eq=False)
class _Atom:
    """A temperature that is no sum. In kelvin, it is its value plus its `zero`, once that is known.

    One that is stated in degC may yet be a difference. An open one is a bare number or a name without a unit.
    """

    term: Term
    kind: Literal["stated", "open", "computed"]
    unit: Unit
    zero: float | None = None
    # Whether it is known to be no difference.
    is_level: bool = False

    @property
    def is_on_a_scale(self) -> bool:
        return self.kind == "stated" and _zero_of(self.unit) != 0

    @property
    def is_kelvin(self) -> bool:
        return self.kind != "computed" and self.zero == 0 and (self.is_level or not _zero_of(self.unit))


@dataclass
class _Balance:
    """A sum of atoms whose zeros must cancel, if need be by a shift of `term`."""

    atoms: dict[_Atom, float]
    term: Term
    # The product or function that `term` is an operand of, and the sides of its line.
    within: Term | None = None
    sides: Sequence[Tree] = ()
    # The measured definition that `term` gives.
    name: str = ""

    @property
    def zero(self) -> float:
        return round(sum(share * (atom.zero or 0) for atom, share in self.atoms.items()), _DIGITS)

    @property
    def undecided(self) -> list[_Atom]:
        return [atom for atom in self.atoms if atom.zero is None]

    @property
    def mixes_scales(self) -> bool:
        offsets = {_zero_of(atom.unit) for atom in self.atoms if atom.kind == "stated" or atom.zero}
        return len(offsets | {0.0 for atom in self.atoms if atom.is_kelvin and atom.is_level}) > 1


class Scales:
    """`of_nodes` and `of_names` hold the shifts in kelvin, `units` the scales that were inferred, and `unclear` the
    names that may be on any.
    """

    def __init__(
        self,
        evaluate: Evaluator,
        statements: Statements,
        relations: Relations,
        known: Mapping[Leaf, Unit],
        chosen: Mapping[Leaf, Unit],
        is_temperature: Callable[[Term], bool],
    ) -> None:
        self.evaluate, self.relations, self.known, self.chosen = evaluate, relations, known, chosen
        self.of_nodes: dict[int, float] = {}
        self.of_names: dict[Leaf, float] = {}
        self.units: dict[Leaf, Unit] = {}
        self.unclear: set[Leaf] = set()
        self._scales = {_zero_of(unit): unit for unit in known.values() if _zero_of(unit)}
        if not self._scales:
            return
        self._is_temperature, self._atoms = is_temperature, dict[object, _Atom]()
        self._mentions = Counter(map(str, name_tokens(statements.of_kind("equality", "condition"))))
        self._given = set(map(str, name_tokens(statements.of_kind("given"))))
        balances = self._balances()
        self._solve(balances)
        self._shift(balances)
        self._name_scales()

    def _balances(self) -> list[_Balance]:
        found = []
        for first, second in (pair for pair in self.relations.matched if self._is_temperature(pair[0])):
            found.append(_Balance(self._sum((second, 1), (first, -1)), second))
        for name, term in self.relations.defined.items():
            if name in self.known and self._is_temperature(term):
                measured = Term({name: Fraction(1)}, term.tree, name)
                found.append(_Balance(self._sum((term, 1), (measured, -1)), term, name=name))
        for whole, sides in self.relations.compounds:
            for operand, _ in whole.operands if self._multiple(whole) is None else ():
                if self._is_temperature(operand):
                    found.append(_Balance(self._sum((operand, 1)), operand, whole, sides))
        return found

    def _sum(self, *terms: tuple[Term, float]) -> dict[_Atom, float]:
        total: dict[_Atom, float] = {}
        for term, share in terms:
            if absolute := self._made_absolute(term):
                own = {absolute: 1.0}
            elif parts := term.parts or self._multiple(term):
                own = self._sum(*parts)
            else:
                own = {self._atom(term): 1.0}
            for atom, part in own.items():
                total[atom] = total.get(atom, 0) + share * part
        return {atom: share for atom, share in total.items() if share}

    def _multiple(self, term: Term) -> Sequence[tuple[Term, float]] | None:
        """A temperature and its factor, where that is made of plain numbers, as in (Ta + Tb)/2."""
        share, others = 1.0, []
        for operand, power in term.operands if term.is_product else ():
            if operand.leaf in self.relations.numbers and not self.chosen[operand.leaf]:
                share *= self.relations.value(operand.leaf) ** power
            else:
                others.append((operand, power))
        is_multiple = len(others) == 1 and others[0][1] == 1 and self._is_temperature(others[0][0])
        return [(others[0][0], share)] if is_multiple else None

    def _atom(self, term: Term) -> _Atom:
        key, leaf = term.leaf or id(term), term.leaf
        if key in self._atoms:
            return self._atoms[key]
        if leaf is None:
            atom = _Atom(term, "computed" if term.operands or len(term.form) > 1 else "open", {})
        elif leaf in self.known:
            unit, is_field = self.known[leaf], leaf in self.evaluate.scope.equations
            offset = _zero_of(unit)
            atom = _Atom(term, "stated", unit, offset if is_field or not offset else None, is_field)
        else:
            atom = _Atom(term, "open", self.chosen[leaf])
        return self._atoms.setdefault(key, atom)

    def _kelvins(self, atom: _Atom, unit: Unit) -> float:
        """The size of a number, which is in `unit` if it is bare. NaN for all else."""
        if atom.term.leaf not in self.relations.numbers:
            return math.nan
        return self.relations.value(atom.term.leaf) * measure(atom.unit if atom.kind == "stated" else unit).scale

    def _made_absolute(self, term: Term) -> _Atom | None:
        """Of T + 273.15, with T in degC."""
        if [sign for _, sign in term.parts] != [1, 1] or id(term) in self._atoms:
            return self._atoms.get(id(term))
        sums = [self._sum(part) for part in term.parts]
        if any(list(own.values()) != [1] for own in sums):
            return None
        for (value,), (number,) in (sums, sums[::-1]):
            for offset, unit in self._scales.items():
                is_on_scale = value.kind != "stated" or _zero_of(value.unit) == offset
                if is_on_scale and abs(self._kelvins(number, unit) - offset) < _ROUGHLY:
                    self._decide(value, offset, is_level=True)
                    if number.kind == "open":
                        number.unit = unit
                    # It stays among the operands, so that a second meaning of the same number is noticed.
                    whole = Term(term.form, term.tree, operands=((number.term, 1),))
                    return self._atoms.setdefault(id(term), _Atom(whole, "stated", _KELVIN, 0.0, True))
        return None

    def _decide(self, atom: _Atom, zero: float, is_level: bool = False) -> None:
        atom.zero, atom.is_level = zero, is_level
        if atom.kind == "open" and abs(zero) in self._scales:
            atom.unit = self._scales[abs(zero)]

    def _solve(self, balances: list[_Balance]) -> None:
        """What the data's names say comes first, and a guess only when nothing else is left."""
        sums = [self._sum((term, 1)) for term in self.relations.sums if self._is_temperature(term)]
        pairs = [own for own in (*sums, *(b.atoms for b in balances)) if len(own) == 2 and not sum(own.values())]
        waiting = sorted(balances, key=lambda own: not any(atom.is_level for atom in own.atoms))
        while waiting := [balance for balance in waiting if balance.undecided]:
            # A value in K that is set against a temperature, and nothing else, is one too.
            for atom, other in (order for pair in pairs for order in permutations(pair)):
                if atom.kind == "stated" and atom.is_kelvin and (other.is_level or other.is_on_a_scale):
                    atom.is_level = True
            balance = min(waiting, key=self._doubt)
            *others, last = sorted(balance.undecided, key=lambda atom: self._rank(atom, balance))
            if others:
                self._guess(others[0], balance)
            else:
                self._conclude(last, balance)
        for atom in (atom for atom in self._atoms.values() if atom.kind == "stated" and atom.zero is None):
            self._decide(atom, _zero_of(atom.unit), is_level=True)

    @staticmethod
    def _doubt(balance: _Balance) -> tuple[bool, bool, int, bool]:
        is_anchored = any(atom.zero is not None or atom.kind == "stated" for atom in balance.atoms)
        is_difference = len(balance.atoms) == 2 and not sum(balance.atoms.values())
        return len(balance.atoms) == 1, not is_anchored, len(balance.undecided), not is_difference

    @staticmethod
    def _rank(atom: _Atom, balance: _Balance) -> tuple[int, int]:
        """What is left to the last makes the zeros cancel: the first of the open ones, as in Ta + dT."""
        place = list(balance.atoms).index(atom)
        return {"stated": (0, place), "computed": (1, -place), "open": (2, -place)}[atom.kind]

    def _guess(self, atom: _Atom, balance: _Balance) -> None:
        if atom.kind == "stated":
            self._conclude(atom, balance)
        else:
            self._decide(atom, 0.0)

    def _conclude(self, atom: _Atom, balance: _Balance) -> None:
        others = {other: share for other, share in balance.atoms.items() if other is not atom}
        levels = [share for other, share in others.items() if other.is_level]
        if atom.kind == "stated":
            is_difference = bool(levels) and abs(sum(levels)) < _EXACTLY
            self._decide(atom, 0.0 if is_difference else _zero_of(atom.unit), not is_difference)
            return
        needed = round(-balance.zero / balance.atoms[atom], _DIGITS) + 0.0
        kelvins = [other for other in others if other.kind == "stated" and other.is_kelvin]
        if not needed:
            self._decide(atom, 0.0, abs(sum(levels)) > _EXACTLY or (len(kelvins) == len(others) == 1))
        elif abs(self._kelvins(atom, self._scales.get(-needed, _KELVIN)) + needed) < _ROUGHLY:
            self._decide(atom, needed)
        elif balance.mixes_scales:
            if atom.kind == "open" and not all(other.is_level for other in kelvins):
                cause = "beside temperatures on two scales, this may be a temperature or a difference"
                raise self.evaluate.source.error(atom.term.tree, cause, "state its unit, with K for a difference")
            self._decide(atom, 0.0, abs(sum(levels)) > _EXACTLY)
        elif atom.kind == "computed":
            self._decide(atom, needed if needed > 0 and not self._is_from_kelvin(atom.term) else 0.0)
        else:
            # A constant that is added to T, as in Antoine's law, brings its own zero.
            brings_zero = needed > 0 or abs(balance.atoms[atom]) == 1
            self._decide(atom, needed if brings_zero else 0.0, needed > 0)

    def _is_from_kelvin(self, term: Term) -> bool:
        names = {name for leaf in term.form for name in self.known.get(leaf, ())}
        measures = [measure({name: Fraction(1)}) for name in names]
        return any("[temperature]" in dict(own.dimension) and not own.offset for own in measures)

    def _shift(self, balances: list[_Balance]) -> None:
        for balance in balances:
            shift = 0.0 if self._is_converted_by_hand(balance) else balance.zero
            if abs(shift) < _EXACTLY or not balance.mixes_scales:
                self._require_clear(balance, shift, balances)
                shift = 0.0
            if balance.name:
                self.of_names[balance.name] = -shift
            elif self.of_nodes.setdefault(id(balance.term.node), shift) != shift:
                cause = "this takes temperatures on different scales in different calls"
                raise self.evaluate.source.error(balance.term.tree, cause, "use one scale")
        self.of_nodes = {node: shift for node, shift in self.of_nodes.items() if shift}
        for absolute in (atom for atom in self._atoms.values() if atom.kind == "stated" and atom.term.operands):
            if self._atom(absolute.term.operands[0][0]).is_level:
                cause = "this adds what is a temperature elsewhere, and may be the zero of the scale here"
                raise self.evaluate.source.error(absolute.term.tree, cause, "write the zero as a number of its own")

    def _is_converted_by_hand(self, balance: _Balance) -> bool:
        """As T - Tb + 273.15[K] is."""
        sizes = [share * self._kelvins(atom, _KELVIN) for atom, share in balance.atoms.items() if not atom.is_level]
        return any(abs(size - balance.zero) < _ROUGHLY for size in sizes)

    def _require_clear(self, balance: _Balance, zero: float, balances: list[_Balance]) -> None:
        """Refuses what is on one scale, and yet would come out otherwise on another."""
        shares = {atom: share for atom, share in balance.atoms.items() if atom.kind != "computed"}
        computed = [atom for atom in balance.atoms if atom not in shares]
        if abs(zero) < _EXACTLY:
            is_balanced = any(atom.zero for atom in balance.atoms) or (shares and not sum(shares.values()))
            has_kelvins = any(atom.kind == "stated" or atom.is_level for atom in shares)
            for atom in () if is_balanced else computed:
                is_absolute = has_kelvins or (balance.within is not None and self._is_profile(atom.term))
                if is_absolute and (scale := self._scale_within(atom.term)):
                    raise self._ambiguous(atom.term, scale)
            return
        unit = next(atom.unit for atom in balance.atoms if atom.zero)
        if balance.within is not None:
            beside = [own for own in balances if own.within is not None and own.sides is balance.sides]
            if not (
                self._is_profile(balance.within)
                or self._is_law_of_the_scale(balance, unit, beside)
                or self._zero_cancels(balance, beside)
            ):
                raise self._ambiguous(balance.term, unit)
        elif any(self._is_from_kelvin(atom.term) for atom in computed):
            cause = f"this is computed in K and set against {unit_text(unit)}, so its zero is not clear"
            hint = f"begin it with `0[K] +` if it is absolute, or with `0[{unit_text(unit)}] +`"
            raise self.evaluate.source.error(computed[0].term.tree, cause, hint)
        elif any(abs(share) != 1 for share in shares.values()):
            raise self._ambiguous(balance.term, unit)

    def _ambiguous(self, term: Term, unit: Unit) -> FamilyError:
        source, scale = self.evaluate.source, unit_text(unit)
        text, zero = source.excerpt(term.tree), _zero_of(unit) / measure(unit).scale
        cause = f"a temperature in {scale} stands in a product, a power or an exponential, where its zero matters"
        hint = f"state it in K, or write ({text} + {zero:.5g}); for the reading itself, write ({text} - 0[{scale}])"
        return source.error(term.tree, cause, hint)

    def _scale_within(self, term: Term) -> Unit | None:
        """That of the temperatures in degC or degF which a product has as they stand."""
        for operand, _ in term.operands:
            if self._is_temperature(operand):
                own = _Balance(self._sum((operand, 1)), operand)
                if own.zero in self._scales and not own.mixes_scales:
                    return self._scales[own.zero]
        return None

    def _is_profile(self, whole: Term) -> bool:
        """As 80[degC]*sin(pi*x) is, on the scale of its amplitude."""
        scope = self.evaluate.scope
        if not whole.is_product or not self._is_temperature(whole):
            return False
        names, trees = set[str](), [whole.tree]
        while trees:
            new = set(map(str, name_tokens(trees))) - names
            names, trees = names | new, [scope.definitions[name].body for name in new if name in scope.definitions]
        is_alone = sum(self._is_temperature(operand) for operand, _ in whole.operands) == 1
        return is_alone and bool(names & set(self.evaluate.coordinates)) and not names & set(scope.equations)

    def _is_law_of_the_scale(self, balance: _Balance, unit: Unit, beside: list[_Balance]) -> bool:
        """Whether a constant times the temperature is plainly meant about the scale's own zero.

        It is where the constant is stated per degree of that scale, where an unknown offset would take up any other
        zero, as in gain*T + offset, and where a field relaxes to it, as in T_t = -k*T.
        """
        whole, inputs = balance.within, self.evaluate.scope.inputs
        if whole is None or not whole.is_product or (balance.term, 1) not in whole.operands:
            return False
        others = [leaf for operand, _ in whole.operands if operand is not balance.term for leaf in operand.form]
        if any(isinstance(leaf, str) and inputs.get(leaf) != () for leaf in others):
            return False
        if any(set(unit) <= set(self.known.get(leaf, ())) and self.known[leaf] != unit for leaf in others):
            return True
        sums = [list(term.addends()) for term in self.relations.sums]
        added = {str(own.leaf) for addends in sums if whole in addends for own in addends} - self._given
        if any(inputs.get(name) == () and self._mentions[name] == 1 for name in added):
            return True
        lone = [atom for own in beside if len(own.atoms) == 1 and not own.zero for atom in own.atoms]
        has_ambient = any(atom.kind == "stated" or isinstance(atom.term.leaf, str) for atom in lone)
        if has_ambient or len(balance.sides) != 2:
            return False
        changing = {jet.field for jet in self._residual(balance.sides).atoms(Jet) if jet.along}
        return all(atom.term.leaf in changing for atom in balance.atoms)

    def _residual(self, sides: Sequence[Tree]) -> sp.Expr:
        values = [self.evaluate.scalar(side, normal=(self.evaluate.coordinates[0], 0)) for side in sides]
        return pointwise(values[-1] - sum(values[:-1]))

    def _zero_cancels(self, balance: _Balance, beside: list[_Balance]) -> bool:
        """As in h*T - h*Ta or (v*T)_x; or it comes out whole, as from a weighted mean."""
        alike = [own for own in beside if own.zero == balance.zero and not own.mixes_scales]
        unsure = [own for own in beside if len(own.atoms) == 1 and own.term.leaf and own.term.leaf not in self.known]
        evaluate, shift, values = self.evaluate, sp.Dummy(real=True), []
        if not balance.sides:
            return False
        for moved in ((), (*alike, *unsure)):
            evaluate.shifts = {id(own.term.node): shift for own in moved}
            values.append(self._residual(balance.sides))
        evaluate.shifts = {}
        change = sp.cancel(sp.expand(values[1] - values[0]) / shift)
        terms = (*self.relations.sums, *(whole for whole, _ in self.relations.compounds))
        right = self._sum(
            *((term, 1) for term in terms if term.node is balance.sides[-1] and self._is_temperature(term))
        )
        means = [atom for atom, share in right.items() if atom.kind == "computed" and share == 1]
        if change != 0 and not (change == 1 and means):
            return False
        for atom in (atom for own in unsure for atom in own.atoms):
            self._decide(atom, balance.zero, is_level=True)
        if change != 0 and not any(atom.zero for atom in means):
            self._decide(means[0], balance.zero, is_level=True)
        return True

    def _name_scales(self) -> None:
        for name, term in self.relations.defined.items():
            if name not in self.known and self._is_temperature(term):
                self._name_definition(name, _Balance(self._sum((term, 1)), term))
        for atom in self._atoms.values():
            if atom.kind == "open" and atom.term.leaf is not None:
                self.units[atom.term.leaf] = _from_nought(atom.unit) if atom.zero == 0 else atom.unit
        # The amplitude of a profile is on its scale.
        for profile in (atom for atom in self._atoms.values() if atom.kind == "computed" and atom.zero in self._scales):
            for operand, power in profile.term.operands:
                if operand.leaf in self.units and power == 1 and self._is_profile(profile.term):
                    self.units[operand.leaf] = self._scales[profile.zero or 0]

    def _name_definition(self, name: str, value: _Balance) -> None:
        for atom in (atom for atom in value.undecided if atom.kind == "stated"):
            self._conclude(atom, value)
        is_absolute = any(atom.is_kelvin and atom.is_level for atom in value.atoms)
        if len(value.atoms) > 1 and any(atom.kind == "open" for atom in value.undecided):
            self.unclear.add(name)
        elif value.mixes_scales and (is_absolute or value.zero not in self._scales):
            self.units[name], self.of_names[name] = _KELVIN, -value.zero
        elif value.zero in self._scales:
            self.units[name] = self._scales[value.zero]
        elif value.zero:
            self._require_clear(value, value.zero, [])
            self.unclear.add(name)
        elif scale := next(filter(None, (self._scale_within(atom.term) for atom in value.atoms)), None):
            self.units[name] = scale
        elif scale := next((atom.unit for atom in value.atoms if atom.zero), None):
            self.units[name] = {f"delta_{unit_text(scale)}": Fraction(1)}
        elif not any(atom.kind == "open" for atom in value.undecided):
            self.units[name] = _from_nought(self.chosen[name])


def _from_nought(unit: Unit) -> Unit:
    """With degrees of the same size, and no zero."""
    if not _zero_of(unit):
        return unit
    return _KELVIN if measure(unit).scale == 1 else {"degR": Fraction(1)}


def _zero_of(unit: Unit) -> float:
    return round(measure(unit).offset, _DIGITS)
