"""How an inferred unit is spelled: in the units that the data and the text already have."""

from __future__ import annotations

from fractions import Fraction

import sympy as sp

from pdedsl.language.units.spelling import TEMPERATURE, Unit, measure, product

_SI = {"[length]": "m", "[time]": "s", "[mass]": "kg", "[temperature]": "K", "[current]": "A", "[substance]": "mol"}


class Preferences:
    """The first unit of each kind wins, and those `of_data` come first. `stated` are all that anyone wrote."""

    def __init__(self, of_data: list[Unit], stated: list[Unit]) -> None:
        self._firsts: dict[object, str] = {}
        self._of_data, self._stated = of_data, stated
        for unit in of_data:
            self.register(unit)

    def register(self, unit: Unit) -> None:
        for name in unit:
            self._firsts.setdefault(_kind(name), name)

    def beside(self, units: list[Unit]) -> Preferences:
        """With these in the place of the data's."""
        near = Preferences(units, [])
        near._firsts = self._firsts | near._firsts
        return near

    def spelled(self, unit: Unit) -> Unit:
        """V, where someone wrote that, and not ohm*mA; mg/L, and not mg/mm^3."""
        dimension = measure(unit).dimension
        self.register(unit)
        if not dimension:
            return {}
        if dimension == TEMPERATURE:
            return {self._firsts.get(dimension, "K"): Fraction(1)}
        wholes = [*self._of_data, *(own for own in self._stated if len(unit) > 1 and list(own.values()) == [1])]
        for whole in (whole for whole in wholes if measure(whole).dimension == dimension):
            return whole
        found = _fewest(product(*(({self._firsts[_kind(name)]: Fraction(1)}, power) for name, power in unit.items())))
        if all(power.denominator == 1 for power in found.values()):
            return found
        # An area is no power of a litre.
        return {self._firsts.get(((base, 1),), _SI.get(base, base)): power for base, power in dimension}


def _kind(name: str) -> object:
    return measure({name: Fraction(1)}).dimension


def _fewest(unit: Unit) -> Unit:
    """Without the names that cancel among themselves, as W*s/J does."""
    kinds = {name: dict(measure({name: Fraction(1)}).dimension) for name in unit}
    bases = sorted({base for kind in kinds.values() for base in kind})
    matrix = sp.Matrix([[kind.get(base, 0) for kind in kinds.values()] for base in bases])
    reduced, kept = matrix.rref()
    powers, names = reduced @ sp.Matrix(list(unit.values())), list(unit)
    return {names[k]: Fraction(str(powers[row])) for row, k in enumerate(kept) if powers[row]}
