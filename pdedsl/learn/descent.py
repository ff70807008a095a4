"""How gradients become steps: the optimiser, its schedule and the clipping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

_WARM_UP_STEPS = 20


def adam(parameters: Iterable[torch.Tensor], rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, rate, fused=True)


def cosine_decay(done: float) -> float:
    return (1.001 + math.cos(math.pi * done)) / 2


@dataclass(frozen=True)
class Descent:
    learning_rate: float
    optimiser: Callable[[Iterable[torch.Tensor], float], torch.optim.Optimizer] = adam
    # The share of the learning rate, from the share of the budget that is spent.
    decay: Callable[[float], float] = cosine_decay
    largest_gradient: float = 1.0

    def step(self, optimiser: torch.optim.Optimizer, number: int, done: float) -> bool:
        """Follows the gradients that the parameters hold, and says whether it could: they may not be finite."""
        (group,) = optimiser.param_groups
        if not torch.nn.utils.clip_grad_norm_(group["params"], self.largest_gradient, foreach=True).isfinite():
            return False
        warm = min(1.0, (number + 1) / _WARM_UP_STEPS)
        group["lr"] = self.learning_rate * warm * self.decay(done)
        optimiser.step()
        return True
