"""Starts that a formula gives."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.language.family import Axis
from pdedsl.lowering.differences import Differences
from pdedsl.lowering.stencils import Geometry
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


def split_parts(values: np.ndarray, is_complex: bool) -> list[np.ndarray]:
    return [values.real, values.imag] if is_complex else [values.real]
