"""The weights of piecewise cubics. Generated modules carry a copy of this source, so it uses arithmetic alone."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

# Splines along each argument of an unknown function, by the number of arguments.
KNOT_COUNTS = {1: 16, 2: 10, 3: 6, 4: 4}


def cubic_weights(f: Any, beyond: Any, order: int) -> tuple[Any, Any, Any, Any]:
    """Four B-splines, or a derivative, at the fraction f of an interval; past the ends they go on straight."""
    g = 1.0 - f
    s0, s1, s2, s3 = -0.5 * g * g, (1.5 * f - 2.0) * f, (2.0 - 1.5 * g) * g, 0.5 * f * f
    if order == 0:
        return (
            s0 * (beyond - g * (1 / 3)),
            (0.5 * f - 1.0) * f * f + 2 / 3 + beyond * s1,
            (0.5 * g - 1.0) * g * g + 2 / 3 + beyond * s2,
            s3 * (beyond + f * (1 / 3)),
        )
    if order == 1:
        return s0, s1, s2, s3
    inside = (beyond == 0.0) * 1.0
    if order == 2:
        return inside * g, inside * (3.0 * f - 2.0), inside * (3.0 * g - 2.0), inside * f
    return -inside * (order == 3), 3.0 * inside * (order == 3), -3.0 * inside * (order == 3), inside * (order == 3)


def bernstein_weights(f: Any, gap: Any, order: int) -> tuple[Any, Any, Any, Any]:
    """The same for a cubic between two samples that lie `gap` apart, in Bézier's form."""
    g = 1.0 - f
    if order == 0:
        return g * g * g, 3.0 * f * g * g, 3.0 * f * f * g, f * f * f
    unit = 3.0 / gap
    if order == 1:
        return -unit * g * g, unit * g * (g - 2.0 * f), unit * f * (2.0 * g - f), unit * f * f
    unit = 2.0 * unit / gap
    if order == 2:
        return unit * g, unit * (f - 2.0 * g), unit * (g - 2.0 * f), unit * f
    unit = (order == 3) * unit / gap
    return -unit, 3.0 * unit, -3.0 * unit, unit


def cubic_source(weights: Callable[..., Any] = cubic_weights) -> str:
    return inspect.getsource(weights).replace(": Any", "").replace(" -> tuple[Any, Any, Any, Any]", "")
