"""Starts that a formula gives."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.language.family import Axis
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import Geometry
from pdedsl.lowering.system import System
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.grid import Grid


def formula_on_grid(formula: sp.Expr, layout: Layout, parameters: np.ndarray, grid: Grid) -> np.ndarray:
    """(signal, *grid). A jump is averaged over the cell that holds it, so that it lies where the text puts it."""
    averaged = _averaged(formula, grid.axes, grid.graded)
    spacings = {Geometry.of("spacing", k).name: spacing for k, spacing in enumerate(grid.spacings)}
    (values,) = numpy_function((averaged,))(layout.unpack(parameters, len(grid.axes)) | grid.lookups | spacings)
    return np.broadcast_to(values, (len(parameters), *grid.counts))


@lru_cache(maxsize=64)
def _averaged(formula: sp.Expr, axes: tuple[Axis, ...], graded: frozenset[int]) -> sp.Expr:
    return Differences(axes, 2, graded=graded).at(formula, (sp.S.Zero,) * len(axes))


def with_hidden_states(
    system: System, own: np.ndarray, formulas: Mapping[str, sp.Expr], layout: Layout, parameters: np.ndarray, grid: Grid
) -> np.ndarray:
    """(signal, real state, *grid) from the family's `own` states, some of which start from these `formulas`."""
    if own.shape[1] == len(system.parts):
        return own
    values = np.zeros((len(own), len(system.parts), *grid.counts))
    values[:, : own.shape[1]] = own
    for store in system.stores:
        axis = grid.axes[store.axis]
        if store.of in formulas:
            there = formulas[store.of].xreplace({axis.symbol: sp.Rational(repr(axis.end(store.side)))})
            start = formula_on_grid(there, layout, parameters, grid)
        else:
            field = own[:, system.parts.index(store.of)]
            last, before = (field.take([k], 1 + store.axis) for k in ((-1, -2) if store.side else (0, 1)))
            start = last + axis.centred * (last - before) / 2
        values[:, system.parts.index(store.name)] = start
    return values


def split_parts(values: np.ndarray, is_complex: bool) -> list[np.ndarray]:
    return [values.real, values.imag] if is_complex else [values.real]
