"""Limited dissipation that keeps centred differences from oscillating where advection dominates.

This is a symmetric limited scheme: the centred rate plus the divergence of a flux that vanishes where the solution
is smooth, or where physical diffusion already resolves the flow (cell Péclet number below 2).
"""

from __future__ import annotations

import sympy as sp

from pdedsl.language.calculus import Jet, at_zero
from pdedsl.language.posedness import coefficient
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import HALF, Geometry, Offset, Tap, shifted
from pdedsl.lowering.system import State, System


def dissipation(system: System, state: State) -> sp.Expr:
    origin: Offset = (sp.S.Zero,) * len(system.axes)
    total = sp.S.Zero
    for axis in range(len(system.axes)):
        right, left = (_flux(system, state, axis, shifted(origin, axis, by)) for by in (HALF, -HALF))
        total += (right - left) / Geometry.of("spacing", axis)
    return total


def _flux(system: System, state: State, axis: int, face: Offset) -> sp.Expr:
    name, spacing = system.axes[axis].name, Geometry.of("spacing", axis)
    if state.algebraic or system.order(state.name, name) not in (1, 2):
        return sp.S.Zero

    def slope(row: State, column: State, order: int = 1) -> sp.Expr:
        value = coefficient(row.rate, column.name, name, order)
        return at_zero(value, [jet for jet in value.atoms(Jet) if jet.along and jet.field == state.name])

    coupled = [sp.sqrt(abs(slope(state, other) * slope(other, state))) for other in system.states if other != state]
    speed = abs(slope(state, state)) + sum(coupled)
    if speed == 0:
        return sp.S.Zero
    differences = Differences(system.axes, 2)
    fastest = sp.Max(*[differences.at(speed, shifted(face, axis, by)) for by in (-HALF, HALF)], evaluate=False)
    viscosity = sp.Max(fastest / 2 - differences.at(slope(state, state, 2), face) / spacing, 0, evaluate=False)
    nodes = [Tap.of(state.name, shifted(face, axis, k + HALF)) for k in range(-2, 2)]
    behind, here, ahead = (nodes[k + 1] - nodes[k] for k in range(3))
    limited = (behind * abs(ahead) + abs(behind) * ahead) / (abs(behind) + abs(ahead) + sp.Float(1e-300))
    return _open_faces(system, state, axis, face) * viscosity * (here - limited)


def _open_faces(system: System, state: State, axis: int, face: Offset) -> sp.Expr:
    """Zero at the ends where the boundary condition alone must decide what passes."""
    name, spacing = system.axes[axis].name, Geometry.of("spacing", axis)
    position = system.axes[axis].symbol + face[axis] * spacing
    outside = (position < Geometry.of("low", axis) + spacing / 4, position > Geometry.of("high", axis) - spacing / 4)
    closed = [
        (0, outside[c.side])
        for c in system.conditions
        if (c.field, c.axis) == (state.name, name) and any(jet.along for jet in c.residual.atoms(Jet))
    ]
    return sp.Piecewise(*closed, (1, True))
