"""`show`, `kernels` and `solver`."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from pdedsl.codegen.cache import load_source
from pdedsl.codegen.cubic import KNOT_COUNTS
from pdedsl.codegen.heads_source import heads_source
from pdedsl.codegen.solver_source import solver_source
from pdedsl.codegen.torch_source import torch_source
from pdedsl.errors import InputError
from pdedsl.language.complete import complete, in_context
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Family
from pdedsl.language.load import FamilyLike, load_family
from pdedsl.lowering.scheme import discretise
from pdedsl.lowering.system import lower
from pdedsl.progress import log

if TYPE_CHECKING:
    from pdedsl.learn.differentiable import DifferentiableSolver

PARTS = ("residual", "heads", "solver")


def _completed(family: FamilyLike) -> Family:
    completed = complete(load_family(family))
    for note in assumptions(completed):
        log.info(note)
    return completed


def _on_even_grid(family: FamilyLike, with_definitions: bool) -> Family:
    completed = _completed(family)
    if any(axis.is_unbounded for axis in completed.axes):
        raise InputError("generated code works on an even grid, so it needs finite ends in place of `inf`")
    if meant := [name for name in completed.measurable if name in completed.unused and with_definitions]:
        return complete(in_context(load_family(family), observed=tuple(meant)))
    return completed


def show(family: FamilyLike, part: str) -> str:
    """The generated code for `residual`, `heads` or `solver`. It runs without pdedsl."""
    if part not in PARTS:
        raise InputError(f"cannot show '{part}'; choose from {', '.join(PARTS)}")
    if part == "heads":
        completed = _completed(family)
        spans = {axis.name: axis.ends for axis in completed.axes} | {"t": completed.time.bounds or (0.0, 1.0)}
        knots = {
            u.name: [(*spans.get(a, (-4.0, 4.0)), KNOT_COUNTS[len(u.arguments)]) for a in u.arguments]
            for u in completed.unknowns
        }
        return heads_source(completed.unknowns, knots)
    completed = _on_even_grid(family, with_definitions=part == "residual")
    scheme = discretise(lower(completed), rough=frozenset(given.name for given in completed.givens if completed.steady))
    return torch_source(scheme) if part == "residual" else solver_source(scheme)


def solver(family: FamilyLike, *, scheme: str | None = None, tolerance: float = 1e-4) -> DifferentiableSolver:
    """The compiled solver as a function of torch tensors: `solve(start, times, coefficients)`.

    It works on the start's own grid, with steps that err by about `tolerance` in all.
    """
    from pdedsl.learn.differentiable import DifferentiableSolver

    completed = _on_even_grid(family, with_definitions=True)
    if completed.steady:
        raise InputError("`solver` takes a family that evolves in time; `pdedsl.LinearSolve` serves steady ones")
    if not 0 < tolerance < 1:
        raise InputError(f"the tolerance must lie between 0 and 1, not {tolerance}")
    return DifferentiableSolver(completed, scheme, tolerance)


def kernels(family: FamilyLike, part: str = "residual", *, fused: bool = False) -> ModuleType:
    """What `show` prints, as a module.

    `fused` passes `rhs` and `residual` through `torch.compile`, which takes a C++ compiler or a GPU and some seconds.
    """
    if fused and part != "residual":
        raise InputError("only the residual kernels can be fused")
    fusing = "\n\nrhs, residual = torch.compile(rhs), torch.compile(residual)\n"
    return load_source(show(family, part) + fusing * fused)
