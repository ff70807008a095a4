"""Grades the axes of a steady problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pdedsl.language.calculus import Apply, plain
from pdedsl.lowering.system import System
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.adaptation import Adaptation, Adapted
from pdedsl.solve.space.grid import Grid
from pdedsl.solve.space.spots import find_spots
from pdedsl.solve.steady.classical import TOLERANCE, solve_steady
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs
from pdedsl.solve.steady.sampling import on_lattice

_LEAST_GAIN = 3


def steady_adaptation(system: System, constants: Mapping[str, np.ndarray], points: np.ndarray) -> Adaptation:
    """With the spots of all signals. A formula that holds a function, or a constant that is not known, shows none."""
    formulas = tuple(formula.replace(Apply, lambda *_: plain("@function")) for formula in system.formulas)
    names, signals = [*system.constants, "@function"], max(map(len, constants.values()), default=1)
    layout = Layout(dict.fromkeys(names, ()))
    parameters = layout.pack({name: constants.get(name, np.nan) for name in names}, signals)
    kinds = find_spots(formulas, system.axes, layout, parameters, np.zeros(1))
    spots = tuple(sum(along, ()) for along in zip(*kinds, strict=True))
    return Adaptation(system.axes, spots, points, _LEAST_GAIN if system.highest_order <= 2 else np.inf)


def adapted_by_solves(adaptation: Adaptation, on: Callable[[Grid], tuple[Equations, Inputs]], signals: int) -> Adapted:
    def look(grid: Grid, lines: list[np.ndarray]) -> np.ndarray | None:
        equations, inputs = on(grid)
        solution = solve_steady(equations, inputs, signals)
        good = solution.error <= TOLERANCE
        return on_lattice(equations, inputs, solution.u, lines)[good] if good.any() else None

    return adaptation.from_solves(look)
