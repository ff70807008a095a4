"""The numbers that generated kernels read from their `grid` argument."""

from __future__ import annotations

import numpy as np

from pdedsl.codegen.numba_source import HEADER, PER_AXIS, NumbaSource
from pdedsl.codegen.spline_source import PER_ARGUMENT
from pdedsl.lowering.scheme import Scheme
from pdedsl.solve.parameters import Layout
from pdedsl.solve.space.grid import Grid


def kernel_numbers(scheme: Scheme, source: NumbaSource, layout: Layout, grid: Grid, lanes: int) -> np.ndarray:
    functions, tables = scheme.system.functions, list[np.ndarray]()
    first = len(HEADER) + len(PER_AXIS) * len(grid.axes) + len(source.numbers)
    first += sum(1 + PER_ARGUMENT * arguments for arguments in functions.values())

    def stored(table: np.ndarray) -> int:
        tables.append(table)
        return first + sum(map(len, tables[:-1]))

    numbers: list[float] = [lanes, max(1, layout.size), 0, grid.counts[0]]
    for k, (axis, nodes, spacing) in enumerate(zip(grid.axes, grid.even, grid.spacings, strict=True)):
        table, beyond = 0, 2 * scheme.ghosts[k] + 4
        if k in grid.graded:
            halves = np.arange(-beyond, 2 * len(nodes) + beyond + 1)
            table = beyond + stored(grid.place(k, axis.ends[0] + halves * spacing / 2))
        numbers += [len(nodes), nodes[0], spacing, *axis.ends, table]
    for name in functions:
        numbers.append(layout.slices[name].start)
        for knots in layout.knots[name]:
            own = (stored(knots.places), len(knots.places)) if name in layout.sampled else (knots.low, knots.per_unit)
            numbers += [*own, knots.count]
    return np.concatenate([numbers, source.numbers, *tables], dtype=float)
