"""Prints the numba kernels with a small driver, as a program that runs without pdedsl."""

from __future__ import annotations

import re

from pdedsl.codegen.numba_source import numba_source
from pdedsl.lowering.scheme import Scheme

_HEADER = '''"""Solver kernels printed by pdedsl, with an FTCS driver.

A block of signals is one flat array, (state, *padded grid, lane), so the innermost loop vectorises.
"""

import math

import numba
import numpy as np

STATES = {states!a}
CONSTANTS = {constants!a}
FUNCTIONS = {functions!a}
# Each axis's ends, whether its nodes are cell centres, whether they include both ends, and its ghost nodes.
AXES = {axes!r}
'''

_DRIVER = '''
def solve(start, times, coefficients, step):
    """FTCS from `start` (signal, state, *grid) in steps of at most `step`. Gives (signal, state, frame, *grid).

    A constant is a number or (signal,). A function is (weights, knots): cubic B-spline weights (signal, weight), and
    for each argument its (low, high, splines).
    """
    lanes, states, *counts = start.shape
    columns = [np.broadcast_to(np.reshape(coefficients[name], (-1, 1)), (lanes, 1)) for name in CONSTANTS]
    numbers = []
    for (low, high, centred, closed, _), count in zip(AXES, counts):
        spacing = (high - low) / (count - closed)
        numbers += [count, low + centred * spacing / 2, spacing, low, high, 0]
    for name in FUNCTIONS:
        weights, knots = coefficients[name]
        numbers.append(sum(column.shape[1] for column in columns))
        numbers += [number for low, high, count in knots for number in (low, (count - 3) / (high - low), count)]
        columns.append(np.broadcast_to(weights, (lanes, np.shape(weights)[-1])))
    parameters = np.concatenate([*columns, np.zeros((lanes, 1))], axis=1)
    grid = np.array([lanes, parameters.shape[1], 0, counts[0], *numbers], float)
    padding = [(0, 0), *((axis[4], axis[4]) for axis in AXES), (0, 0)]
    u = np.ascontiguousarray(np.pad(np.moveaxis(start, 0, -1), padding), float)
    new, inner = u.copy(), tuple(slice(before, -after or None) for before, after in padding)
    shared = (np.zeros({arrays} * u.size // states), parameters.ravel(), grid)
    prepare(u.ravel(), u.ravel(), new.ravel(), 0.0, 0.0, *shared)
    frames = []
    for begin, end in zip([times[0], *times], times):
        count = math.ceil((end - begin) / step * (1 - 1e-6))
        for t in np.linspace(begin, end, count, endpoint=False):
            close(u.ravel(), u.ravel(), new.ravel(), 0.0, t, *shared)
            advance(u.ravel(), u.ravel(), new.ravel(), (end - begin) / count, t, *shared)
            u, new = new, u
        close(u.ravel(), u.ravel(), new.ravel(), 0.0, float(end), *shared)
        frames.append(np.moveaxis(u[inner], -1, 0).copy())
    return np.stack(frames, axis=2)
'''


def solver_source(scheme: Scheme) -> str:
    system, source = scheme.system, numba_source(scheme, lifted=False)
    axes = [
        (*a.ends, a.centred, not a.centred and not a.periodic, g)
        for a, g in zip(system.axes, scheme.ghosts, strict=True)
    ]
    header = _HEADER.format(
        states=system.parts, constants=system.constants, functions=tuple(system.functions), axes=axes
    )
    kernels = re.sub(
        r"^def (prepare|close|advance)", r'@numba.njit(error_model="numpy")\n\g<0>', source.text, flags=re.M
    )
    return header + kernels.partition("import numpy as np\n")[2] + _DRIVER.format(arrays=source.rows + source.volumes)
