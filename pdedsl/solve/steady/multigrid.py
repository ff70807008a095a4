"""Conjugate gradients with a multigrid cycle, for symmetric nine-point systems.

Interpolation follows the operator and coarse operators are Galerkin products (Dendy's black-box multigrid), so
jumps in a coefficient cost few iterations. Arrays have a rim of zeros; coarse node I lies on fine node 2I - 1.
"""

from __future__ import annotations

import numpy as np

from pdedsl.codegen.jit import entry_point, helper
from pdedsl.solve.steady.stencil import Stencil

MOST_ITERATIONS = 100


def multigrid(stencil: Stencil, signal: int, rhs: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
    """The solution and an estimate of its relative error, which is inf where the iteration fails."""
    shape = (rhs.shape[1] + 2, rhs.shape[2] + 2)
    matrix, residual, x = np.zeros((*shape, 9)), np.zeros(shape), np.zeros(shape)
    for (_, _, (down, right)), weight in stencil.weights.items():
        matrix[1:-1, 1:-1, 4 + 3 * down + right] = weight[signal]
    residual[1:-1, 1:-1] = rhs[0]
    arguments = (matrix, residual, x, float(tolerance))
    error = _conjugate_gradients("", *arguments)
    return x[None, 1:-1, 1:-1], error


@helper
def _neighbours(a: np.ndarray, x: np.ndarray, i: int, j: int) -> float:
    # Unsigned indices spare the test for negative ones, which would cost more than the arithmetic.
    up, row, down = np.uint64(i - 1), np.uint64(i), np.uint64(i + 1)
    left, at, right = np.uint64(j - 1), np.uint64(j), np.uint64(j + 1)
    above = a[row, at, 0] * x[up, left] + a[row, at, 1] * x[up, at] + a[row, at, 2] * x[up, right]
    below = a[row, at, 6] * x[down, left] + a[row, at, 7] * x[down, at] + a[row, at, 8] * x[down, right]
    return above + below + a[row, at, 3] * x[row, left] + a[row, at, 5] * x[row, right]


@helper
def _relax(a: np.ndarray, x: np.ndarray, b: np.ndarray, backward: bool) -> None:
    """Gauss-Seidel, odd and even nodes of a row in turn. The backward sweep is the forward one's transpose."""
    rows, columns = x.shape
    for k in range(1, rows - 1):
        i = rows - 1 - k if backward else k
        for turn in range(2):
            for j in range(2 - turn if backward else 1 + turn, columns - 1, 2):
                x[i, j] = (b[i, j] - _neighbours(a, x, i, j)) / a[i, j, 4]


@helper
def _multiply(a: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    for i in range(1, x.shape[0] - 1):
        for j in range(1, x.shape[1] - 1):
            out[i, j] = a[i, j, 4] * x[i, j] + _neighbours(a, x, i, j)


@helper
def _between(a: np.ndarray, i: int, j: int, toward: int, across: int) -> float:
    """The weight of a coarse node at its neighbour (i, j), from that node's stencil summed across the line."""
    centre = a[i, j, 4 - across] + a[i, j, 4] + a[i, j, 4 + across]
    side = a[i, j, 4 + toward - across] + a[i, j, 4 + toward] + a[i, j, 4 + toward + across]
    return -side / centre if centre > 0 else 0.0


@helper
def _interpolation(a: np.ndarray, p: np.ndarray) -> None:
    """p[I, J] holds a coarse node's weights at the nine fine nodes around it."""
    for row in range(1, p.shape[0] - 1):
        for column in range(1, p.shape[1] - 1):
            i, j, w = 2 * row - 1, 2 * column - 1, p[row, column]
            w[4] = 1.0
            for d in (-1, 1):
                w[4 + 3 * d] = _between(a, i + d, j, -3 * d, 1)
                w[4 + d] = _between(a, i, j + d, -d, 3)
            for d in (-1, 1):
                for e in (-1, 1):
                    s = a[i + d, j + e]
                    if s[4] > 0:
                        w[4 + 3 * d + e] = (
                            -(s[4 - 3 * d - e] + s[4 - 3 * d] * w[4 + e] + s[4 - e] * w[4 + 3 * d]) / s[4]
                        )


@helper
def _coarsen(a: np.ndarray, p: np.ndarray, coarse: np.ndarray, image: np.ndarray) -> None:
    """The Galerkin product. `image` is room for A times one coarse node's function, on 7 x 7 fine nodes."""
    for row in range(1, p.shape[0] - 1):
        for column in range(1, p.shape[1] - 1):
            image.fill(0.0)
            for k in range(9):
                weight, s = p[row, column, k], a[2 * row - 2 + k // 3, 2 * column - 2 + k % 3]
                for m in range(9):
                    image[8 + 7 * (k // 3 + m // 3) + k % 3 + m % 3] += weight * s[m]
            for k in range(9):
                total, w = 0.0, p[row - 1 + k // 3, column - 1 + k % 3]
                for m in range(9):
                    total += w[m] * image[14 * (k // 3) + 2 * (k % 3) + 7 * (m // 3) + m % 3]
                coarse[row, column, k] = total


@helper
def _restrict(p: np.ndarray, b: np.ndarray, product: np.ndarray, coarse: np.ndarray) -> None:
    for row in range(1, p.shape[0] - 1):
        for column in range(1, p.shape[1] - 1):
            total = 0.0
            for k in range(9):
                i, j = np.uint64(2 * row - 2 + k // 3), np.uint64(2 * column - 2 + k % 3)
                total += p[row, column, k] * (b[i, j] - product[i, j])
            coarse[row, column] = total


@helper
def _prolong(p: np.ndarray, coarse: np.ndarray, x: np.ndarray) -> None:
    for row in range(1, p.shape[0] - 1):
        for column in range(1, p.shape[1] - 1):
            value = coarse[row, column]
            for k in range(9):
                x[np.uint64(2 * row - 2 + k // 3), np.uint64(2 * column - 2 + k % 3)] += p[row, column, k] * value


@helper
def _dot(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total += x[i, j] * y[i, j]
    return total


@helper
def _combine(x: np.ndarray, own: float, y: np.ndarray, other: float) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            x[i, j] = own * x[i, j] + other * y[i, j]


@entry_point
def _conjugate_gradients(matrix: np.ndarray, residual: np.ndarray, x: np.ndarray, tolerance: float) -> float:
    a, p, b = [matrix], [matrix], [residual]
    z, product, image = [np.zeros(x.shape)], [np.zeros(x.shape)], np.zeros(49)
    while max(b[-1].shape) > 3:
        rows, columns = (b[-1].shape[0] + 3) // 2, (b[-1].shape[1] + 3) // 2
        p.append(np.zeros((rows, columns, 9)))
        a.append(np.zeros((rows, columns, 9)))
        _interpolation(a[-2], p[-1])
        _coarsen(a[-2], p[-1], a[-1], image)
        for arrays in (b, z, product):
            arrays.append(np.zeros((rows, columns)))
    direction, previous, moved, size = np.zeros(x.shape), 1.0, np.inf, 0.0
    for _ in range(MOST_ITERATIONS):
        for level in range(len(a)):
            z[level].fill(0.0)
            _relax(a[level], z[level], b[level], level < 0)
            if level + 1 < len(a):
                _multiply(a[level], z[level], product[level])
                _restrict(p[level + 1], b[level], product[level], b[level + 1])
        for level in range(len(a) - 2, -1, -1):
            _prolong(p[level + 1], z[level + 1], z[level])
            _relax(a[level], z[level], b[level], level >= 0)
        current = _dot(residual, z[0])
        if current == 0:
            return 0.0
        # The cycle's correction approximates the error, but falls short where the cycle is weak, so the last
        # step counts too.
        error = np.sqrt(max(_dot(z[0], z[0]), moved) / size)
        if error <= tolerance:
            return error
        _combine(direction, current / previous, z[0], 1.0)
        _multiply(matrix, direction, product[0])
        curvature = _dot(direction, product[0])
        if not (curvature > 0 and current > 0):
            break
        step, previous = current / curvature, current
        _combine(x, 1.0, direction, step)
        _combine(residual, 1.0, product[0], -step)
        moved, size = step * step * _dot(direction, direction), _dot(x, x)
    return np.inf
