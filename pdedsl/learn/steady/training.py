"""Trains a steady model on its equation alone, or on solutions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy.sparse.linalg import splu
from torch import Tensor

from pdedsl.errors import InputError
from pdedsl.learn import loop
from pdedsl.learn.descent import Descent
from pdedsl.learn.steady.model import METHODS, SteadyModel
from pdedsl.learn.steady.optimiser import RotatedAdam
from pdedsl.learn.steady.weighting import weighted
from pdedsl.solve.backends.devices import pick_device
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs, select
from pdedsl.solve.steady.lift import lift

_BATCH = 4
_DEFAULT_STEPS = 2000


@dataclass(frozen=True)
class Examples:
    """`solutions`, (signal, state, *grid) with NaN for gaps, are present only for supervised training."""

    inputs: Inputs
    count: int
    solutions: np.ndarray | None = None

    def take(self, which: np.ndarray) -> Examples:
        return Examples(
            select(self.inputs, which), len(which), None if self.solutions is None else self.solutions[which]
        )


def choose_method(equations: Equations, examples: Examples, asked: str) -> str:
    if asked not in ("default", *METHODS):
        raise InputError(f"--method {asked}: a steady family takes {', '.join(METHODS)}")
    if asked in ("least-squares", "soft"):
        return asked
    if _has_energy(equations, examples.take(np.arange(min(4, examples.count)))):
        return "galerkin" if asked == "default" else asked
    if asked != "default":
        raise InputError(
            f"--method {asked} needs a symmetric positive definite operator; use least-squares for this one"
        )
    return "least-squares"


def _has_energy(equations: Equations, examples: Examples) -> bool:
    base, envelope = lift(equations, examples.inputs, examples.count)
    # A nonlinear operator may be symmetric at zero alone.
    stencil, _ = equations.linearise(base + 0.1 * envelope, examples.inputs)
    if not stencil.is_symmetric():
        return False
    try:
        factors = [splu(stencil.matrix(k), "MMD_AT_PLUS_A", diag_pivot_thresh=0) for k in range(examples.count)]
    except RuntimeError:
        return False
    return all((factor.U.diagonal() > 0).all() for factor in factors)


def train_model(
    equations: Equations, parts: list[range], read: Callable[[range], Examples], method: str, budget: loop.Budget
) -> tuple[SteadyModel, int]:
    """The model, and how many steps it took. `parts` are this process's share of the signals."""
    read = lru_cache(maxsize=1)(read)
    model = loop.seeded(
        lambda: SteadyModel(equations.grid, equations.family, len(equations.parts), method), budget.seed
    )
    few = read(parts[0]).take(np.arange(min(64, len(parts[0]))))
    model.calibrate(equations, few.inputs, few.count)
    model.to(pick_device(budget.device))

    def lesson(part: int, epoch: int) -> loop.Lesson:
        examples = read(parts[part])

        def loss(rows: np.ndarray) -> Tensor:
            with np.errstate(all="ignore"):
                return _loss(model, equations, examples.take(rows))

        return loop.Lesson(examples.count, loss)

    # The loss falls by orders of magnitude, so only the gradient's direction is kept.
    descent = Descent(8e-3, RotatedAdam, _linear_decay, largest_gradient=1e-3)
    # No validation: the energy's stand-in has the right gradient, but its value does not rank networks.
    task = loop.Task(model, parts, lesson, _BATCH, descent, default_steps=_DEFAULT_STEPS)
    return model, loop.run(task, budget).steps


def _linear_decay(done: float) -> float:
    """Level for the first fifth of the budget."""
    return min(1, (1 - done) / 0.8)


def _loss(model: SteadyModel, equations: Equations, batch: Examples) -> Tensor:
    # Without labels the weights already minimise the loss, so the gradient through the layer is zero and is skipped.
    base, u, near = model(equations, batch.inputs, batch.count, through_layer=batch.solutions is not None)

    def total(values: Tensor) -> Tensor:
        return values.flatten(1).sum(1)

    if batch.solutions is not None:
        solutions = torch.from_numpy(batch.solutions).to(u)
        known = solutions.isfinite() & torch.from_numpy(equations.live).to(u.device)
        miss, whole = (torch.where(known, state - solutions, 0) for state in (u, base))
        return (total(miss**2) / total(whole**2).mean().clamp_min(1e-300)).mean()
    residual, drive = near.residual(u), torch.from_numpy(equations.residual(base.cpu().numpy(), batch.inputs)).to(u)
    if model.method in ("galerkin", "energy"):
        # The energy's gradient is minus the residual, for nonlinear equations too.
        scale = total(drive.abs() * model.size.max()).mean()
        return -(total(residual.detach() * u) / scale.clamp_min(1e-300)).mean()
    if model.has_layer:
        residual, drive = weighted(equations, residual), weighted(equations, drive)
    return (total(residual**2) / total(drive**2).mean().clamp_min(1e-300)).mean()
