"""Gives each end of each axis exactly the conditions that the equations need there."""

from __future__ import annotations

import math
from dataclasses import dataclass

import sympy as sp
from lark import Tree

from pdedsl.language.calculus import TIME, Apply, Jet, at_zero, derivative_order, pointwise
from pdedsl.language.equations import name_velocities
from pdedsl.language.expressions import Evaluator
from pdedsl.language.family import Axis, Condition, Field, Unknown, measured_name
from pdedsl.language.flux import total_flux
from pdedsl.language.posedness import coefficient, sampled_signs
from pdedsl.language.quantities import side_of
from pdedsl.language.source import did_you_mean, span_of


@dataclass(frozen=True)
class Boundaries:
    evaluate: Evaluator
    lines: list[Tree]
    fields: tuple[Field, ...]
    axes: tuple[Axis, ...]
    unknowns: tuple[Unknown, ...]
    backward: bool
    # They take no conditions, but may stand in those of the fields.
    lumped: tuple[Field, ...]

    def resolve(self) -> tuple[tuple[Condition, ...], tuple[tuple[str, str], ...]]:
        """The conditions, and the (field, axis) pairs for which the text has none."""
        self._check_places()
        conditions: list[Condition] = []
        unbounded = []
        for axis in self.axes:
            if axis.periodic:
                continue
            for field in self.fields:
                lines = [self._lines_at(field, axis, side) for side in (0, 1)]
                is_far = [bool(axis.bounds) and math.isinf(axis.end(side)) for side in (0, 1)]
                is_centre = bool(axis.shape) and axis.end(0) == 0
                if any(lines) or (is_far[1] and (is_far[0] or is_centre)):
                    lines = [here or [self._open(field)] * far for here, far in zip(lines, is_far, strict=True)]
                if not any(lines):
                    if self._follows_others(field, axis):
                        continue
                    if self._order(field, axis) > 0 and (not axis.bounds or any(self._needs(field, axis, lines))):
                        unbounded.append((field.name, axis.name))
                elif axis.bounds:
                    for side, count in enumerate(self._needs(field, axis, lines)):
                        conditions += self._close(field, axis, side, count, lines)
        return tuple(conditions), tuple(unbounded)

    def _follows_others(self, field: Field, axis: Axis) -> bool:
        """Whether it moves with a flow whose ends the text has settled, as a gas's energy does between two walls."""
        if not axis.bounds or self._order(field, axis) != 1:
            return False
        flows = [other for other in self.fields if other is not field and self._order(other, axis) == 1]
        has_ends = any(all(self._lines_at(other, axis, side) for side in (0, 1)) for other in flows)
        return has_ends and len(sampled_signs(self._leading_at(field, axis, 0, 1), self.axes, self.unknowns)) > 1

    def _momentum(self, axis: Axis) -> str | None:
        """The field that carries all of another's flux, in a system of first order. A wall stops that one alone."""
        flows = [field for field in self.fields if self._order(field, axis) == 1]
        for field in flows:
            flux = total_flux(field.rate, field.name, axis.symbol)
            jets = list(flux.atoms(Jet) - {Jet.of(field.name)}) if flux is not None else []
            if len(jets) == 1 and jets[0] in [Jet.of(other.name) for other in flows] and at_zero(flux, jets) == 0:
                return jets[0].field
        return None

    def _open(self, field: Field) -> Tree:
        """What holds at infinity where the text says nothing."""
        return Tree("open", [Tree("everywhere", [])], self.evaluate.scope.equations[field.name].meta)

    def _check_places(self) -> None:
        by_name, error = {axis.name: axis for axis in self.axes}, self.evaluate.source.error
        for line in self.lines:
            place = line.children[-1]
            names = [place.children[0]] if place.data == "at" else list(by_name)
            if names[0] not in by_name:
                hint = did_you_mean(names[0], by_name, f"the axes are {', '.join(by_name)}")
                raise error(names[0], f"'{names[0]}' is not an axis", hint)
            if all(by_name[name].periodic for name in names):
                raise error(line, "too many boundary conditions: a periodic axis has no ends", "remove one of the two")
            axis = by_name[names[0]]
            if place.data == "at" and axis.bounds and not any(self._is_at(place, axis, side) for side in (0, 1)):
                hint = f"{axis.name} runs from {axis.bounds[0]:g} to {axis.bounds[1]:g}"
                raise error(place, f"this is not an end of {axis.name}", hint)

    def _is_at(self, place: Tree, axis: Axis, side: int) -> bool:
        if place.data == "everywhere" or (place.children[0] == axis.name and not axis.bounds):
            return True
        if place.children[0] != axis.name:
            return False
        position = self.evaluate.position(place.children[1], axis.name)
        return math.isclose(position, axis.end(side), rel_tol=0, abs_tol=1e-6 * (axis.ends[1] - axis.ends[0]))

    def _lines_at(self, field: Field, axis: Axis, side: int) -> list[Tree]:
        here = [line for line in self.lines if self._is_at(line.children[-1], axis, side)]
        if axis.bounds and math.isinf(axis.end(side)):
            here = [line for line in here if line.data != "measured"]
        if axis.shape and axis.end(side) == 0:
            # The centre is no part of a round body's surface.
            here = [line for line in here if line.children[-1].data == "at"]
        return [line for line in here if self._concerns(line, field, axis)]

    def _concerns(self, line: Tree, field: Field, axis: Axis) -> bool:
        source, names = self.evaluate.source, [entry.name for entry in self.fields]
        if line.data == "no_flux" and (momentum := self._momentum(axis)) and self._order(field, axis) == 1:
            return field.name == momentum
        if line.data in ("no_flux", "open"):
            return derivative_order(field.rate, field.name, axis.name) > 0
        if line.data == "measured":
            name = line.children[0]
            if name not in names:
                raise source.error(name, f"'{name}' is not a field", did_you_mean(name, names, "name a field"))
            return name == field.name
        for part in line.children[:2]:
            value = self.evaluate.scalar(part, normal=(axis.name, 0))
            orders = {name: derivative_order(value, name, axis.name) for name in names}
            if max(orders.values()) >= 0:
                text = source.excerpt(part)
                # In p*V_x + p_x, V only carries p.
                factors = {name: coefficient(value, name, axis.name, max(orders[name], 0)) for name in names}
                carries = {name: any(jet.field != name for jet in factors[name].atoms(Jet)) for name in names}
                return field.name == max(
                    names, key=lambda name: (orders[name], not (orders[name] and carries[name]), -text.find(name))
                )
        raise source.error(
            line, "this boundary condition holds no field", f"write one such as {names[0]} = 0 on boundary"
        )

    def _order(self, field: Field, axis: Axis) -> int:
        return max(0, *(derivative_order(other.rate, field.name, axis.name) for other in self.fields))

    def _leading_at(self, field: Field, axis: Axis, side: int, order: int) -> sp.Expr:
        rate = field.balance.supply if field.balance else field.rate
        return coefficient(rate, field.name, axis.name, order).subs(
            axis.symbol, sp.nsimplify(axis.ends[side], rational=True)
        )

    def _is_singular(self, field: Field, axis: Axis, side: int) -> bool:
        return self._leading_at(field, axis, side, 1).has(sp.zoo, sp.nan) and self._order(field, axis) == 2

    def _needs(self, field: Field, axis: Axis, lines: list[list[Tree]]) -> list[int]:
        """How many conditions each end takes."""
        order = self._order(field, axis)
        stated = [sum(line.data != "open" for line in here) for here in lines]
        if order != derivative_order(field.rate, field.name, axis.name):
            # Other equations differentiate this field more than its own does, so the text is taken as it stands.
            return [min(max(count, order // 2), order) for count in stated]
        needs = [order // 2, order // 2]
        for side in (0, 1):
            leading = self._leading_at(field, axis, side, order)
            if order and not stated[side] and (leading == 0 or self._is_singular(field, axis, side)):
                needs[side] = 0
            elif order % 2:
                signs = sampled_signs(leading, self.axes, self.unknowns)
                inflow = (2 * side - 1) * (-1) ** (order // 2 + self.backward)
                is_stated = stated[side] > order // 2 and lines[side][-1].data != "open"
                is_wall = order == 1 == len(self.fields) and any(line.data == "no_flux" for line in lines[side])
                if (
                    signs == {inflow}
                    or is_wall
                    or (len(signs) > 1 and is_stated and (order == 1 or sum(needs) < order))
                ):
                    needs[side] += 1
        if order % 2 and not any(lines):
            needs[0] = max(needs[0], 1)
        is_stated_throughout = all(here and all(line.data == "condition" for line in here) for here in lines)
        if order % 2 and order > 1 and is_stated_throughout and sum(needs) == order - 1:
            slope, (low, high) = f"{field.name}_{axis.name}", axis.ends
            hint = (
                f"an equation of order {order} takes {order}; the sign of the highest derivative's factor decides the "
                f"end, so add a line such as `{slope} = 0 at {axis.name} = {low:g}` or `... at {axis.name} = {high:g}`"
            )
            raise self.evaluate.source.error(lines[0][0], f"too few boundary conditions for {field.name}", hint)
        return needs

    def _close(self, field: Field, axis: Axis, side: int, count: int, lines: list[list[Tree]]) -> list[Condition]:
        error, here = self.evaluate.source.error, lines[side]
        where = f"{field.name} at {axis.name} = {axis.end(side):g}"
        rule = f"an equation of order {self._order(field, axis)} in {axis.name} takes {count} here"
        specific = [line for line in here if line.children[-1].data == "at"]
        general = [line for line in here if line not in specific]
        chosen: dict[int, Condition] = {}
        for group in (specific, general):
            overridable = group is general and bool(specific)
            for line in sorted(group, key=lambda line: line.data != "condition"):
                if line.data == "condition" and len(chosen) >= count and not overridable:
                    hint = rule + (
                        "; the flow leaves here, so give it at the other end" if self._order(field, axis) == 1 else ""
                    )
                    raise error(line, f"too many boundary conditions for {where}", hint)
                if line.data != "condition" and len(chosen) >= count:
                    # `no flux` and `open` name no field, so in a system they serve those that still need them.
                    if overridable or not count or (line.data != "measured" and len(self.fields) > 1):
                        continue
                    raise error(line, f"too many boundary conditions for {where}", rule)
                for condition in self._conditions(line, field, axis, side, count):
                    order = derivative_order(condition.residual, field.name, axis.name)
                    clashes = order in chosen and line.data == "condition" and not overridable
                    if clashes:
                        hint = f"line {chosen[order].span.line} already sets this derivative"
                        raise error(line, f"too many boundary conditions for {where}", hint)
                    if len(chosen) < count:
                        chosen.setdefault(order, condition)
        if len(chosen) < count:
            line = (here or lines[1 - side])[0]
            hint = (
                f"{rule}, and has {len(chosen)}; add a line such as `{field.name}_{axis.name} = 0 at "
                f"{axis.name} = {axis.end(side):g}`"
            )
            raise error(line, f"too few boundary conditions for {where}", hint)
        if not chosen and self._is_singular(field, axis, side):
            return [Condition(field.name, axis.name, side, "regular", self._jet(field, axis, 1), field.span)]
        if 1 in chosen:
            self._require_resolved(field, axis, side, chosen[1])
        return [chosen[order] for order in sorted(chosen)]

    def _require_resolved(self, field: Field, axis: Axis, side: int, condition: Condition) -> None:
        """At a node beside a pole of 1/r, a stated slope would act as a source of the wrong size, or sign."""
        if axis.centred or not axis.count or self._order(field, axis) != 2:
            return
        rates = self._leading_at(field, axis, side, 1) / self._leading_at(field, axis, side, 2)
        steepness = sp.cancel(rates) * (axis.ends[1] - axis.ends[0]) / (axis.count - 1)
        varies = coefficient(field.rate, field.name, axis.name, 1).has(axis.symbol)
        if (
            varies
            and steepness.is_number
            and steepness.is_finite
            and abs(steepness) > 1
            and not condition.residual.is_Symbol
        ):
            cause = f"{axis.count} points are too few for this slope: the equation changes too fast near this end"
            raise self.evaluate.source.error(
                condition.span, cause, f"write `{axis.count} cells`, or leave the grid out"
            )

    def _jet(self, field: Field, axis: Axis, order: int) -> Jet:
        return Jet.of(field.name, [axis.name] * order, self.evaluate.real)

    def _at_own_end(self, residual: sp.Expr, axis: Axis, side: int) -> sp.Expr:
        """With lumped states' rates written out, and u for a reading of u at this very end."""
        rates = {Jet.of(entry.name, "t" * entry.time_order, self.evaluate.real): entry.rate for entry in self.lumped}
        readings = [reading for reading in self.evaluate.readings.found.values() if len(reading.places) == 1]
        here = [r for r in readings if r.places[0][0] == axis.name and side_of(axis, r.places[0][1]) == side]
        return residual.xreplace(rates).xreplace({Jet.of(reading.name): reading.formula for reading in here})

    def _is_storing(self, line: Tree, residual: sp.Expr, field: Field) -> bool:
        """Whether the condition gives the field's highest time derivative at this end."""
        orders = {entry.name: entry.time_order for entry in (*self.fields, *self.lumped)}
        highest = {jet for jet in residual.atoms(Jet) if 0 < jet.along.count("t") >= orders.get(jet.field, 0)}
        own = Jet.of(field.name, "t" * field.time_order, self.evaluate.real)
        if highest and (highest != {own} or field.is_complex or pointwise(residual).diff(own).has(own)):
            hint = (
                f"a boundary may store {field.name} if that is real and evolves, in a condition that is linear in {own}"
            )
            raise self.evaluate.source.error(line, "this time derivative cannot stand in a boundary condition", hint)
        return bool(highest)

    def _conditions(self, line: Tree, field: Field, axis: Axis, side: int, count: int) -> list[Condition]:
        """What a line can supply, most wanted first."""
        place, span, error = (field.name, axis.name, side), span_of(line), self.evaluate.source.error
        if line.data == "condition":
            left, right = (self.evaluate.scalar(part, normal=(axis.name, side)) for part in line.children[:2])
            residual, order = self._at_own_end(left - right, axis, side), self._order(field, axis)
            is_storing = self._is_storing(line, residual, field)
            if any(set(jet.along) - {axis.name, "t"} for jet in pointwise(residual).atoms(Jet)):
                hint = (
                    f"at an end of {axis.name}, use derivatives in {axis.name} alone; "
                    f"dn({field.name}) serves every side"
                )
                raise error(line, "a derivative along the boundary is not supported", hint)
            if not 0 <= derivative_order(residual, field.name, axis.name) < max(order, 1) + (order == 2):
                hint = f"the equation is of order {order} in {axis.name}, so use a lower derivative"
                raise error(line, f"this condition does not suit the equation of {field.name}", hint)
            if is_storing:
                return [Condition(*place, "storing", pointwise(residual), span)]
            return [Condition(*place, "stated", name_velocities(pointwise(residual)), span)]
        if line.data == "measured":
            arguments = [TIME] * bool(any(f.time_order for f in self.fields))
            arguments += [other.symbol for other in self.axes if other is not axis]
            parts = [("", 1), ("i", sp.I)][: 1 + field.is_complex]
            return [
                Condition(
                    *place,
                    "measured",
                    self._jet(field, axis, k)
                    - sum(unit * Apply.of(measured_name(*place, k) + tag, arguments) for tag, unit in parts),
                    span,
                )
                for k in range(count)
            ]
        slopes = [self._jet(field, axis, 2 * k + 1) for k in range(count)]
        if line.data == "open":
            if field.time_order == 2 and count == 1:
                speed = sp.sqrt(coefficient(field.rate, field.name, axis.name, 2))
                slopes = [Jet.of(f"{field.name}_t", real=self.evaluate.real) + (2 * side - 1) * speed * slopes[0]]
            elif count > 1:
                slopes = [self._jet(field, axis, k + 1) for k in range(count)]
            return [Condition(*place, "open", slope, span) for slope in slopes]
        if field.name == self._momentum(axis):
            return [Condition(*place, "no flux", self._jet(field, axis, 0), span)]
        rate = field.balance.supply if field.balance else field.rate
        level = {
            jet: sp.Dummy(real=True) for jet in rate.atoms(Jet) if axis.name not in self.evaluate.readings.axes_of(jet)
        }
        flux = total_flux(rate.xreplace(level), field.name, axis.symbol)
        if flux is None:
            hint = f"write the equation as (flux)_{axis.name}, or state the slope: dn({field.name}) = 0 on boundary"
            raise error(line, f"cannot tell the flux of {field.name} from its equation", hint)
        flux = pointwise(flux).xreplace({dummy: jet for jet, dummy in level.items()})
        # Where zero slopes make the flux vanish they are the better statement: they hold where diffusion degenerates.
        if at_zero(flux, slopes) != 0:
            slopes = [flux, *slopes[:-1]]
        return [Condition(*place, "no flux", residual, span) for residual in slopes]
