"""Carries boundary values smoothly into the domain."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from pdedsl.language.calculus import Jet
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs


def lift(equations: Equations, inputs: Inputs, signals: int) -> tuple[np.ndarray, np.ndarray]:
    """A state with the stated boundary values, and an envelope (state, *grid) that vanishes where they are stated."""
    base, ghosts = np.zeros((signals, *equations.shape)), equations.scheme.ghosts
    padded = equations.padded(base, inputs)
    shares, envelope = _blend(equations)
    for (state, axis, side), share in shares.items():
        # The boundary is the outermost node, or lies midway between it and the first ghost.
        last = -1 - ghosts[axis] if side else ghosts[axis]
        beyond = last + (2 * side - 1) * equations.grid.axes[axis].centred
        inner = [slice(None) if k == axis else slice(g, -g) for k, g in enumerate(ghosts)]
        value = padded[(slice(None), state, *inner)].take([last, beyond], axis + 1).mean(axis + 1, keepdims=True)
        if value.any():
            base[:, state] += share * value
    return base, envelope


@lru_cache(maxsize=8)
def _blend(equations: Equations) -> tuple[dict[tuple[int, int, int], np.ndarray], np.ndarray]:
    """Each end's weight by inverse distance, and the envelope."""
    nearness, total = {}, np.zeros(equations.shape)
    for condition in equations.system.conditions:
        if condition.residual.atoms(Jet) == {Jet.of(condition.field)}:
            k, state = equations.family.axis_names.index(condition.axis), equations.parts.index(condition.field)
            ends = equations.grid.axes[k].ends
            distance = abs(equations.grid.lookups[condition.axis][0] - ends[condition.side]) / (ends[1] - ends[0])
            nearness[state, k, condition.side] = 1 / (distance + 1e-12)
            total[state] += nearness[state, k, condition.side]
    envelope = 1 / np.where(total > 0, total, 1)
    envelope /= envelope.max(axis=tuple(range(1, envelope.ndim)), keepdims=True)
    return {key: near / total[key[0]] for key, near in nearness.items()}, envelope * equations.live
