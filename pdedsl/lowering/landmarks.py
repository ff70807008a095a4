"""Where a formula can change suddenly along a coordinate, told from the arguments of its functions.

A pulse can hide between any samples of itself, but its argument cannot: (t - 5)^2/1e-12 has a plain minimum.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from pdedsl.language.calculus import TIME, Jet

_SATURATING = (sp.exp, sp.tanh, sp.cosh, sp.sinh, sp.erf, sp.erfc, sp.atan)
# Lower powers make no peak much narrower than that of their base.
_SHARPENING_POWER = 4


@dataclass(frozen=True)
class Landmarks:
    # The formula jumps or bends where one of these changes its sign.
    switches: tuple[sp.Expr, ...]
    # It may peak or turn where one of these has a maximum, over the distance in which that falls by 1.
    heights: tuple[sp.Expr, ...]
    # The angles of the waves inside the others, which samples must follow.
    phases: tuple[sp.Expr, ...]

    @property
    def formulas(self) -> tuple[sp.Expr, ...]:
        return (*self.switches, *self.heights, *self.phases)


@lru_cache(maxsize=256)
def landmarks(formulas: tuple[sp.Expr, ...], symbol: sp.Symbol, coordinates: tuple[sp.Symbol, ...]) -> Landmarks:
    """Along `symbol`, which is time or one of the space `coordinates`."""
    switches, heights = list[sp.Expr](), list[sp.Expr]()
    for node in (node for formula in formulas for node in sp.preorder_traversal(formula) if node.has(symbol)):
        if isinstance(node, sp.Rel):
            switches.append(node.lhs - node.rhs)
        elif isinstance(node, sp.Abs):
            switches.append(node.args[0])
        elif isinstance(node, sp.Max | sp.Min):
            switches += [one - other for k, one in enumerate(node.args) for other in node.args[:k]]
        elif isinstance(node, _SATURATING):
            argument = node.args[0].as_independent(Jet, sp.I, as_Add=True)[0]
            heights += [-sp.log(1 + argument**2), *[argument] * isinstance(node, sp.exp)]
        elif isinstance(node, sp.log):
            heights.append(-sp.log(sp.Abs(node.args[0], evaluate=False)))
        elif node.is_Pow and not (node.exp.is_number and node.exp.is_real and 0 <= node.exp <= _SHARPENING_POWER):
            heights.append(node.exp * sp.log(sp.Abs(node.base, evaluate=False)))
    others = [other for other in coordinates if other != symbol and symbol != TIME]
    # A small disc is found along x without knowing its y.
    switches += [sum(term for term in sp.Add.make_args(gap) if not term.has(*others)) + sp.S.Zero for gap in switches]

    def usable(found: list[sp.Expr]) -> tuple[sp.Expr, ...]:
        return tuple(dict.fromkeys(value for value in found if value.has(symbol) and not value.has(Jet, sp.I)))

    waves = [wave for value in (*usable(switches), *usable(heights)) for wave in value.atoms(sp.sin, sp.cos, sp.tan)]
    return Landmarks(usable(switches), usable(heights), usable(sorted((wave.args[0] for wave in waves), key=str)))
