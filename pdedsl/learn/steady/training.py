"""Trains a steady model on its equation alone, or on solutions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import splu
from torch import Tensor

from pdedsl.errors import InputError, PdedslError
from pdedsl.learn.loop import Budget, seeded
from pdedsl.learn.steady.model import METHODS, SteadyModel
from pdedsl.learn.steady.optimiser import RotatedAdam
from pdedsl.learn.steady.weighting import weighted
from pdedsl.progress import bar
from pdedsl.solve.backends.devices import pick_device
from pdedsl.solve.steady.equations import Equations
from pdedsl.solve.steady.inputs import Inputs, select
from pdedsl.solve.steady.lift import lift

BATCH = 4
_RATE = 8e-3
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
    equations: Equations, parts: Sequence[Examples], signals: int, method: str, budget: Budget
) -> tuple[SteadyModel, int]:
    """The model, and how many steps it took. `parts` are this process's share of the `signals`."""
    processes, examples = budget.processes, parts[0]
    model = seeded(lambda: SteadyModel(equations.grid, equations.family, len(equations.parts), method), budget.seed)
    few = examples.take(np.arange(min(64, examples.count)))
    model.calibrate(equations, few.inputs, few.count)
    optimiser = RotatedAdam(model.to(pick_device(budget.device)).parameters())
    together, random = processes.together(model), np.random.default_rng(budget.seed)
    batches = _batches([examples] if len(parts) == 1 else parts, math.ceil(BATCH / processes.size), random)
    seconds, steps = (60 * budget.minutes, math.inf) if budget.minutes else (math.inf, _DEFAULT_STEPS)
    if budget.epochs is not None:
        steps = budget.epochs * math.ceil(signals / BATCH)
    began, shown, failures = budget.clock(), 0.0, 0
    with bar("training the network", 1) as advance:
        for step, batch in enumerate(batches):
            done = max(step / steps if steps else 1, processes.gather([budget.clock() - began])[0, 0] / seconds)
            if done >= 1:
                break
            advance(done - shown)
            shown = done
            model.zero_grad()
            with np.errstate(all="ignore"):
                together(partial(_loss, model, equations, batch)).backward()
            # The loss falls by orders of magnitude, so only the gradient's direction is kept.
            failures = 0 if torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3).isfinite() else failures + 1
            if failures > 20:
                raise PdedslError("training failed: the equation is not finite at the states that the network proposes")
            if not failures:
                optimiser.step(_RATE * min(1, (step + 1) / 20) * min(1, (1 - done) / 0.8))
    return model, optimiser.steps


def _batches(parts: Sequence[Examples], size: int, random: np.random.Generator) -> Iterator[Examples]:
    while True:
        for examples in map(parts.__getitem__, random.permutation(len(parts)).tolist()):
            order = random.permutation(examples.count)
            yield from (examples.take(order[first : first + size]) for first in range(0, examples.count, size))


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
