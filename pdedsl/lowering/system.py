"""A family as first-order equations that run forward in time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import sympy as sp

from pdedsl.language.calculus import (
    TIME,
    Apply,
    Diff,
    Jet,
    derivative_order,
    plain,
    pointwise,
    total_derivative,
    without_deltas,
)
from pdedsl.language.equations import name_velocities
from pdedsl.language.family import Axis, Balance, Condition, Family, Quantity
from pdedsl.language.readings import needed_by
from pdedsl.lowering.stores import Store, with_stores


@dataclass(frozen=True)
class State:
    """d(state)/dt = rate, or 0 = rate where it is algebraic. A lumped one is the same at every node."""

    name: str
    rate: sp.Expr
    algebraic: bool = False
    is_complex: bool = False
    balance: Balance | None = None
    is_lumped: bool = False

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the real arrays that hold it."""
        return (f"{self.name}.re", f"{self.name}.im") if self.is_complex else (self.name,)


@dataclass(frozen=True)
class System:
    """Where the family runs backward, t stands for minus the family's time and `direction` is -1.

    The family's own states come first, then the `stores`, then the `readings`. Those do not evolve: like ghost nodes,
    they are filled in before each rate. The `outputs` are filled in only where a solve is recorded.
    """

    axes: tuple[Axis, ...]
    states: tuple[State, ...]
    conditions: tuple[Condition, ...]
    direction: int = 1
    # Functions of a state that may all but vanish at some of its values, as trial diffusivities do.
    vanishing: frozenset[str] = frozenset()
    # Functions of a state that are never negative, even where the state leaves the range of their knots.
    positive: frozenset[str] = frozenset()
    stores: tuple[Store, ...] = ()
    readings: tuple[Quantity, ...] = ()
    outputs: tuple[Quantity, ...] = ()
    # The only names whose error counts, where nothing else is read.
    watched: tuple[str, ...] = ()

    @cached_property
    def formulas(self) -> list[sp.Expr]:
        formulas = [state.rate for state in self.states] + [condition.residual for condition in self.conditions]
        formulas += [formula for entry in (*self.readings, *self.outputs) for formula in entry.formulas]
        return formulas + [state.balance.amount for state in self.states if state.balance]

    @cached_property
    def parts(self) -> tuple[str, ...]:
        return tuple(part for state in self.states for part in state.parts)

    @cached_property
    def recorded(self) -> tuple[str, ...]:
        """The real arrays that a solve gives."""
        return (*self.parts, *(entry.name for entry in self.outputs))

    @property
    def own_states(self) -> tuple[State, ...]:
        return self.states[: len(self.states) - len(self.stores) - len(self.readings)]

    @cached_property
    def field_parts(self) -> list[int]:
        """Which real arrays hold the family's own fields and lumped states, as the rates u_t do not."""
        return [self.parts.index(p) for state in self.own_states if not state.name.endswith("_t") for p in state.parts]

    @cached_property
    def is_local(self) -> bool:
        """Whether it is made of fields alone, each coupled to its neighbours."""
        return not (self.readings or self.outputs or any(state.is_lumped for state in self.states))

    @cached_property
    def functions(self) -> dict[str, int]:
        """Each function's number of arguments."""
        calls = {call for formula in self.formulas for call in formula.atoms(Apply)}
        return dict(sorted({call.function: len(call.arguments) for call in calls}.items()))

    @cached_property
    def constants(self) -> tuple[str, ...]:
        names = {s.name for formula in self.formulas for s in formula.free_symbols if not isinstance(s, Jet)}
        return tuple(sorted(names - {"t", *self.functions, *(axis.name for axis in self.axes)}))

    @cached_property
    def autonomous(self) -> bool:
        return not any(formula.has(TIME) for formula in self.formulas)

    @cached_property
    def is_constrained(self) -> bool:
        return any(state.algebraic for state in self.states)

    @cached_property
    def is_linearly_constrained(self) -> bool:
        """Whether the steady states enter their equations and conditions with factors that never change."""
        steady = {state.name for state in self.states if state.algebraic}
        formulas = [state.rate for state in self.states if state.algebraic]
        formulas += [condition.residual for condition in self.conditions if condition.field in steady]
        slopes = [f.diff(jet) for f in map(pointwise, formulas) for jet in f.atoms(Jet) if jet.field in steady]
        return not any(slope.has(Jet, TIME) for slope in slopes)

    @cached_property
    def is_linear(self) -> bool:
        """In the states."""
        formulas = [pointwise(formula) for formula in self.formulas]
        tests = [test for formula in formulas for test in formula.atoms(sp.Rel)]
        return not any(part.has(Jet) for part in (*tests, *(f.diff(jet) for f in formulas for jet in f.atoms(Jet))))

    @cached_property
    def floating(self) -> tuple[str, ...]:
        """The steady states that their equations fix only up to a constant."""
        formulas = [state.rate for state in self.states if state.algebraic] + [c.residual for c in self.conditions]
        fixed = {jet.field for formula in formulas for jet in pointwise(formula).atoms(Jet) if not jet.along}
        return tuple(state.name for state in self.states if state.algebraic and state.name not in fixed)

    @cached_property
    def highest_order(self) -> int:
        return max(self.order(state.name, axis.name) for state in self.states for axis in self.axes)

    def order(self, state: str, axis: str) -> int:
        return max(0, *(derivative_order(other.rate, state, axis) for other in self.states))


def lower(family: Family, formulas: Mapping[str, sp.Expr] | None = None) -> System:
    """`formulas` replace unknown or given functions of the same name."""
    return _lower(replace(family, recipe={}), tuple((formulas or {}).items()))


@lru_cache(maxsize=64)
def _lower(family: Family, replacements: tuple[tuple[str, sp.Expr], ...]) -> System:
    formulas, (family, stores) = dict(replacements), with_stores(family)
    is_complex = {field.name: field.is_complex for field in family.fields}
    is_complex |= {f"{name}_t": value for name, value in is_complex.items() if f"{name}_t" not in is_complex}
    is_complex |= {entry.name: False for entry in family.quantities}
    arguments = family.arguments
    direction = -1 if family.time.backward else 1
    # On an axis without end, a function keeps its last known value, where going on straight would run wild.
    held = {
        a.symbol: sp.Max(sp.Min(a.symbol, a.ends[1]), a.ends[0]) for a in family.axes if a.is_unbounded and a.window
    }

    def prepare(formula: sp.Expr) -> sp.Expr:
        for call in formula.atoms(Apply):
            if call.function in formulas:
                symbols = [Jet.of(name) if name in is_complex else plain(name) for name in arguments[call.function]]
                value = formulas[call.function]
                for symbol, order in zip(symbols, call.orders, strict=True):
                    value = without_deltas(value.diff(symbol, order))
                formula = formula.xreplace({call: value})
        formula = formula.xreplace({call: call.xreplace(held) for call in formula.atoms(Apply) if held})
        jets = {jet: Jet.of(jet.field, jet.along, not is_complex[jet.field]) for jet in formula.atoms(Jet)}
        return formula.xreplace(jets | {TIME: direction * TIME})

    states, conditions = [], list(family.conditions)
    for field in family.fields:
        name = field.name
        if field.time_order == 2:
            name = f"{field.name}_t"
            states.append(
                State(field.name, direction * prepare(Jet.of(name)), False, field.is_complex, None, field.is_lumped)
            )
            conditions += [
                replace(c, field=name, residual=name_velocities(total_derivative(c.residual, TIME)))
                for c in family.conditions
                if c.field == field.name and c.kind != "open" and derivative_order(field.rate, name, c.axis) > 1
            ]
        balance = field.balance and Balance(prepare(field.balance.amount), direction * prepare(field.balance.supply))
        rate = direction * prepare(field.rate)
        states.append(State(name, rate, field.time_order == 0, field.is_complex, balance, field.is_lumped))
    conditions = [replace(condition, residual=prepare(condition.residual)) for condition in conditions]
    quantities = [replace(entry, formula=prepare(entry.formula)) for entry in family.quantities]
    readings = needed_by([state.rate for state in states] + [c.residual for c in conditions], quantities)
    outputs = tuple(entry for entry in needed_by(map(Jet.of, family.observed), quantities) if entry not in readings)
    states += [State(entry.name, sp.S.Zero) for entry in readings]
    return System(
        family.axes, tuple(states), tuple(conditions), direction, stores=stores, readings=readings, outputs=outputs
    )


@lru_cache(maxsize=64)
def as_real(system: System) -> System:
    """The same system with each complex state as its real and imaginary parts."""
    if not any(state.is_complex for state in system.states):
        return system
    parts = {state.name: state.parts for state in system.states}
    states = [
        State(name, value, state.algebraic, is_lumped=state.is_lumped)
        for state in system.states
        for name, value in zip(state.parts, split_complex(state.rate, parts), strict=False)
    ]
    conditions = [
        replace(condition, field=name, residual=value)
        for condition in system.conditions
        for name, value in zip(parts[condition.field], split_complex(condition.residual, parts), strict=False)
    ]
    parts |= {entry.name: (entry.name,) for entry in system.outputs}
    readings, outputs = (
        tuple(replace(entry, formula=split_complex(entry.formula, parts)[0]) for entry in group)
        for group in (system.readings, system.outputs)
    )
    return replace(system, states=tuple(states), conditions=tuple(conditions), readings=readings, outputs=outputs)


def split_complex(formula: sp.Expr, parts: Mapping[str, tuple[str, ...]]) -> tuple[sp.Expr, sp.Expr]:
    hidden: dict[sp.Dummy, sp.Expr] = {}

    def hide(value: sp.Expr) -> sp.Expr:
        if value == 0:
            return value
        hidden[dummy := sp.Dummy(real=True)] = value
        return dummy

    def separate(node: sp.Basic) -> sp.Basic:
        if isinstance(node, Jet):
            return sum(
                unit * Jet.of(name, node.along) for unit, name in zip((1, sp.I), parts[node.field], strict=False)
            )
        if isinstance(node, Diff):
            real, imaginary = split_complex(node.args[0], parts)
            return hide(Diff(real, *node.args[1:])) + sp.I * hide(Diff(imaginary, *node.args[1:]))
        if isinstance(node, Apply | sp.Piecewise | sp.Max | sp.Min) and not node.has(sp.I):
            return hide(node.func(*map(separate, node.args)))
        return node.func(*map(separate, node.args)) if node.args else node

    real, imaginary = separate(formula).as_real_imag()
    return real.xreplace(hidden), imaginary.xreplace(hidden)
