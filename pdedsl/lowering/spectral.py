"""Splits a periodic system into a diagonal linear part and the rest, for exponential time stepping."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from pdedsl.language.calculus import TIME, Apply, Diff, Jet, additive_terms, derivative_order
from pdedsl.lowering.scheme import Scheme, clamp_powers
from pdedsl.lowering.stencils import Tap
from pdedsl.lowering.system import System, as_real, split_complex

Along = tuple[str, ...]


class Item(NamedTuple):
    """A derivative of something that belongs to a state, and the `parts` real arrays from `first` on that hold it."""

    state: int
    along: Along
    first: int
    parts: int


@dataclass(frozen=True)
class SpectralForm:
    """rate = sum of linear factor * state_along + sum of term_along. The scheme maps jets to terms and factors.

    A steady state's rate is 0, which gives it from its `sources`: terms, and derivatives of evolving states times
    factors. In `driven`, each item's state is the evolving one, and `drives` names the steady one.
    """

    scheme: Scheme
    states: tuple[Item, ...]
    jets: tuple[Item, ...]
    terms: tuple[Item, ...]
    linear: tuple[Item, ...]
    sources: tuple[Item, ...]
    driven: tuple[Item, ...]
    drives: tuple[int, ...]


class _Parts(NamedTuple):
    """Of one rate, by derivative: the factors of each state that it takes exactly, and its other terms."""

    linear: dict[tuple[str, Along], sp.Expr]
    rest: dict[Along, sp.Expr]


@lru_cache(maxsize=64)
def spectral_form(system: System) -> SpectralForm | None:
    """None unless the domain is periodic and each state's highest derivative is its own, with a constant factor."""
    split = _separate(system) if system.is_local else None
    if split is None:
        return None
    names, parts = [state.name for state in system.states], {state.name: state.parts for state in system.states}
    outputs: list[sp.Expr] = []
    terms, linear, sources, driven = (list[Item]() for _ in range(4))
    drives = []

    def add(items: list[Item], number: int, along: Along, value: sp.Expr, count: int) -> None:
        items.append(Item(number, along, len(outputs), count))
        outputs.extend(split_complex(value, parts)[:count])

    for number, (state, own) in enumerate(zip(system.states, split, strict=True)):
        for along, value in own.rest.items():
            add(sources if state.algebraic else terms, number, along, value, len(state.parts))
        for (name, along), value in own.linear.items():
            add(linear if name == state.name else driven, names.index(name), along, value, len(state.parts))
            drives += [number] * (name != state.name)
    needed = sorted({jet for own in split for value in own.rest.values() for jet in value.atoms(Jet)}, key=str)
    inputs: list[Jet] = []
    jets = []
    for jet in needed:
        jets.append(Item(names.index(jet.field), jet.along, len(inputs), len(parts[jet.field])))
        inputs += [Jet.of(part, jet.along) for part in parts[jet.field]]
    origin = (0,) * len(system.axes)
    taps = {jet: Tap.of(jet.name, origin) for jet in inputs}
    rates = tuple(value.xreplace(taps) for value in outputs)
    scheme = Scheme(as_real(system), 0, rates, origin, (), tuple(jet.name for jet in inputs))
    states = [Item(k, (), system.parts.index(s.parts[0]), len(s.parts)) for k, s in enumerate(system.states)]
    return SpectralForm(scheme, *map(tuple, (states, jets, terms, linear, sources, driven, drives)))  # type: ignore[arg-type]


def _separate(system: System) -> list[_Parts] | None:
    if not all(axis.periodic for axis in system.axes) or any(_jumps_in_space(system, s.rate) for s in system.states):
        return None
    varying = (TIME, *(axis.symbol for axis in system.axes))
    steady = {state.name for state in system.states if state.algebraic}
    forms = []
    for state in system.states:
        own = _Parts({}, {})
        exact = {s.name for s in system.states if s is state or (state.algebraic and not (s.algebraic or s.is_complex))}
        for along, term in _peel(state.rate, (), varying):
            factor, core = term.as_independent(Jet, Diff, Apply, *varying, as_Add=False)
            if isinstance(core, Jet) and core.field in exact:
                key = (core.field, tuple(sorted(along + core.along)))
                own.linear[key] = own.linear.get(key, 0) + factor
            elif term.has(Diff) or (state.algebraic and any(jet.field in steady for jet in term.atoms(Jet))):
                return None
            else:
                own.rest[along] = own.rest.get(along, 0) + clamp_powers(term)
        forms.append(own)
    highest = {
        state.name: max((len(along) for name, along in own.linear if name == state.name), default=0)
        for state, own in zip(system.states, forms, strict=True)
    }
    # A steady state is as much smoother than what drives it as its own equation's order is higher.
    smoothing = dict.fromkeys(highest, 0)
    for state in (state for state in system.states if state.algebraic):
        others = [
            derivative_order(state.rate, s.name, a.name) for s in system.states if s is not state for a in system.axes
        ]
        smoothing[state.name] = highest[state.name] - max(0, *others)
        if not highest[state.name]:
            return None
    for state, own in zip(system.states, forms, strict=True):
        for along, term in own.rest.items() if not state.algebraic else ():
            orders = [len(along) + len(jet.along) - smoothing[jet.field] for jet in term.atoms(Jet)]
            if highest[state.name] < 2 or max(orders, default=-1) >= highest[state.name]:
                return None
    return forms


def _jumps_in_space(system: System, rate: sp.Expr) -> bool:
    """A switch in time alone is no matter, as steps land on it."""
    tests = [test for choice in rate.atoms(sp.Piecewise) for _, test in choice.args]
    return any(test.has(Jet, *(axis.symbol for axis in system.axes)) for test in tests)


def _peel(formula: sp.Expr, along: Along, varying: tuple[sp.Symbol, ...]) -> list[tuple[Along, sp.Expr]]:
    """Terms with their outer derivatives taken off. u*u_x becomes (u^2/2)_x, which saves a transform."""
    found = []
    for term in additive_terms(formula):
        factor, core = term.as_independent(Jet, Diff, Apply, *varying, as_Add=False)
        slopes = [jet for jet in core.atoms(Jet) if jet.along]
        if isinstance(core, Diff):
            inner = _peel(core.args[0], along + (core.args[1].name,) * int(core.args[2]), varying)
            found += [(where, factor * part) for where, part in inner]
        elif isinstance(core, sp.Add):
            found += [(where, factor * part) for where, part in _peel(core, along, varying)]
        elif len(slopes) == 1 and len(slopes[0].along) == 1 and (power := _power_of_field(core, slopes[0])):
            found.append((along + slopes[0].along, factor * Jet.of(slopes[0].field) ** (power + 1) / (power + 1)))
        else:
            found.append((along, term))
    return found


def _power_of_field(core: sp.Expr, slope: Jet) -> int:
    base, power = (core / slope).as_base_exp()
    return int(power) if base == Jet.of(slope.field) and power.is_Integer and power > 0 else 0
