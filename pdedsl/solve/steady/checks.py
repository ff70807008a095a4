"""Refuses steady problems that have no solution, or many."""

from __future__ import annotations

import numpy as np
import sympy as sp

from pdedsl.codegen.numpy_source import numpy_function
from pdedsl.errors import InputError
from pdedsl.language.calculus import Apply, Jet, has_derivative
from pdedsl.solve.backends.threads import for_each
from pdedsl.solve.space.splines import Spline
from pdedsl.solve.steady.classical import chunks
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs, select


def require_well_posed(equations: Equations, inputs: Inputs, signals: int) -> None:
    for name, values in inputs.items():
        if not isinstance(values, Spline) and not np.isfinite(values).all():
            raise InputError(f"{name} is missing or infinite {_place(equations, ~np.isfinite(values))}")
    _require_conductive(equations, inputs)
    # A stated value fixes the level.
    held = {c.field for c in equations.family.conditions if not has_derivative(c.residual)}
    if not held >= set(equations.family.field_names):
        for_each(lambda chunk: _require_unique(equations, select(inputs, chunk), chunk), chunks(equations, signals))


def _require_conductive(equations: Equations, inputs: Inputs) -> None:
    for factor in equations.conductivities:
        if factor.has(Jet) or not {symbol.name for symbol in factor.free_symbols} & set(inputs):
            continue
        (values,) = numpy_function((factor,))(equations.values(inputs) | equations.grid.mesh)
        values, base = np.real(values), factor.as_base_exp()[0]
        # A sum such as k - 1 may stand behind a minus sign, so it need only keep to one side of zero.
        is_named = isinstance(base, sp.Symbol | Apply)
        sign = 1 if is_named or np.median(values) >= 0 else -1
        if not (good := np.isfinite(values) & (sign * values > 0)).all():
            value = values[~good][0]
            label = base.function if isinstance(base, Apply) else str(base if is_named else factor)
            cause = "zero" if value == 0 or np.isinf(value) else "negative" if value < 0 else "of the wrong sign"
            rule = "it multiplies the highest derivative and must be positive everywhere"
            raise InputError(f"the coefficient {label} is {cause} {_place(equations, ~good)}; {rule}")


def _place(equations: Equations, bad: np.ndarray) -> str:
    signal, *node = np.unravel_index(bad.argmax(), bad.shape)
    along = zip(equations.grid.axes, equations.grid.coordinates, node, bad.shape[1:], strict=True)
    position = ", ".join(f"{axis.name} = {line[k]:g}" for axis, line, k, size in along if size > 1)
    others = int(bad.sum()) - 1
    return f"in signal {signal}" + f" at {position}" * bool(position) + f" (and at {others:,} more)" * bool(others)


def _require_unique(equations: Equations, inputs: Inputs, chunk: slice) -> None:
    """A constant in the Jacobian's null space, on either side, leaves the level of a field open."""
    for k, name in enumerate(equations.parts):
        # Radiation fixes a level only where the field is large, and a saturating loss only where it is small.
        if all(_leaves_level_open(equations, inputs, chunk, k, size) for size in (1.0, 1e3, 1e-6)):
            field = next(field for field in equations.family.fields if field.name == name.partition(".")[0])
            axis = next((axis for axis in equations.grid.axes if not axis.periodic), None)
            hint = f"state a value, as in `{field.name} = 0 at {axis.name} = {axis.end(1):g}`, or " if axis else ""
            cause = f"no unique solution: slope, flux or periodic boundaries alone leave the level of {field.name} open"
            raise equations.family.source.error(field.span, cause, f"{hint}add a term in {field.name} itself")


def _leaves_level_open(equations: Equations, inputs: Inputs, chunk: slice, k: int, size: float) -> bool:
    # An uneven state, so that a nonlinear term that is flat at 0 or 1 still shows.
    state = size * np.random.default_rng(0).uniform(0.3, 0.7, (1, *equations.shape))
    state = np.repeat(state, chunk.stop - chunk.start, axis=0)
    stencil, level = equations.linearise(state, inputs)[0], np.zeros_like(state)
    level[:, k] = 1
    rounding = 1e-13 * _largest(stencil.diagonal(k))
    # A state so large that a function of it overflows shows nothing, and one of the usual size then decides.
    sums = (_largest(side.apply(level)) for side in (stencil, stencil.transposed()))
    return any(((total <= rounding) | (~np.isfinite(total) & (size != 1))).any() for total in sums)


def _largest(values: np.ndarray) -> np.ndarray:
    return abs(values).reshape(len(values), -1).max(axis=1)
