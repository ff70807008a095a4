"""The band of a scheme's Jacobian, and columns that can be differenced together."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from pdedsl.lowering.scheme import Scheme


class Band(NamedTuple):
    """Row r is the padded node node[r], and its factors fill columns first[r] to last[r]."""

    node: np.ndarray
    # The inverse of `node`, with -1 for a node that has no row.
    row: np.ndarray
    state: np.ndarray
    volume: np.ndarray
    mass: np.ndarray
    first: np.ndarray
    last: np.ndarray
    # The last row that each column reaches.
    reach: np.ndarray
    # For each state, whether its equation leaves a constant open.
    floating: np.ndarray
    below: int
    width: int
    # Nodes of one colour share no row. column[colour, row] is where in the band that colour lands, or -1.
    colour_stops: np.ndarray
    colour_nodes: np.ndarray
    column: np.ndarray


def find_band(scheme: Scheme, volumes: np.ndarray, inner: np.ndarray, live: np.ndarray) -> Band:
    """`inner` is the padded index of each (state, *grid) node, and `live` says which padded nodes evolve."""
    from scipy import sparse

    states, counts = len(scheme.system.states), volumes.shape
    patterns, colours, ranks = zip(*(_along(scheme, axis, count) for axis, count in enumerate(counts)), strict=True)
    pattern = reduce(sparse.kron, [sparse.coo_array(np.ones((states, states))), *map(sparse.coo_array, patterns)])
    state, *place = np.unravel_index(np.arange(len(inner)), (states, *counts))
    colour = np.ravel_multi_index((state, *map(np.take, colours, place)), (states, *(c.max() + 1 for c in colours)))
    # The longest axis varies slowest and the state fastest, which keeps the band narrow.
    order = np.lexsort((state, *(ranks[axis][place[axis]] for axis in np.argsort(counts))))
    order = order[live.ravel()[inner[order]]]
    matrix = sparse.csr_array(pattern)[order][:, order]
    matrix.eliminate_zeros()
    row, column = matrix.nonzero()
    index = np.arange(len(order))
    first = np.minimum.reduceat(matrix.indices, matrix.indptr[:-1]).astype(np.int64)
    last = np.maximum.accumulate(np.maximum.reduceat(matrix.indices, matrix.indptr[:-1])).astype(np.int64)
    below = int((index - first).max())
    used, colour = np.unique(colour[order], return_inverse=True)
    lands = np.full((len(used), len(order)), -1, np.int64)
    lands[colour[column], row] = column - row + below
    by_colour = np.argsort(colour, kind="stable")
    stops = np.searchsorted(colour[by_colour], np.arange(len(used) + 1))
    mass = np.array([float(not entry.algebraic) for entry in scheme.system.states])[state[order]]
    width = below + int((last - index).max()) + 1
    rows, reach = np.full(live.size, -1), index.copy()
    rows[inner[order]] = index
    np.maximum.at(reach, first, index)
    floating = np.array([entry.name in scheme.system.floating for entry in scheme.system.states])
    of_rows = (inner[order], rows, state[order], volumes.ravel()[order % volumes.size], mass)
    colouring = (stops, inner[order][by_colour], lands)
    return Band(*of_rows, first, last, np.maximum.accumulate(reach), floating, below, width, *colouring)


def _along(
    scheme: Scheme, axis: int, count: int
) -> tuple[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]], np.ndarray, np.ndarray]:
    """One axis's pattern, colours and order."""
    reach, index = scheme.ghosts[axis], np.arange(count)
    depth = max((closure.depth for closure in scheme.closures if closure.axis == axis), default=0)
    span = max(2 * reach + 1, depth)
    row, column = np.broadcast_arrays(index[:, None], index[:, None] + np.arange(-span, span + 1))
    near = abs(row - column) <= reach
    if scheme.system.axes[axis].periodic:
        whole = count - count % span
        # Folding the ring, 0, n-1, 1, n-2, ..., leaves no corners in the matrix.
        rank = np.minimum(2 * index, 2 * (count - index) - 1)
        colour = np.where(index < whole, index % span, span + index - whole)
        return (np.ones(near.sum()), (row[near], column[near] % count)), colour, rank
    near |= ((row <= reach) & (column < depth)) | ((row >= count - 1 - reach) & (column >= count - depth))
    near &= (column >= 0) & (column < count)
    return (np.ones(near.sum()), (row[near], column[near])), index % span, index
