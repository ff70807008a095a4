"""Adam in the eigenbasis of each layer's gradient statistics (SOAP, Vyas et al. 2024)."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.99
_STEPS_PER_BASIS = 40


class RotatedAdam(torch.optim.Optimizer):
    """Differential operators make the loss ill conditioned, and plain Adam needs several times as many steps."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if not self.state[parameter]:
                    self.state[parameter] = _first_state(parameter)
                _update(parameter, self.state[parameter], group["lr"])


def _first_state(parameter: Tensor) -> dict[str, Tensor]:
    """A layer is read as a matrix. Its rows and its columns each have statistics and a basis."""
    mean = parameter.new_zeros(len(parameter), parameter[0].numel())
    state = {"step": torch.tensor(0), "mean": mean, "square": torch.zeros_like(mean)}
    for side, size in enumerate(mean.shape):
        state[f"statistics{side}"] = parameter.new_zeros(size, size)
        state[f"basis{side}"] = torch.eye(size, device=parameter.device)
    return state


def _update(parameter: Tensor, state: dict[str, Tensor], rate: float) -> None:
    assert parameter.grad is not None
    state["step"] += 1
    step = int(state["step"])
    gradient = parameter.grad.reshape(state["mean"].shape)
    for side, own in enumerate((gradient, gradient.T)):
        statistics, basis = state[f"statistics{side}"], state[f"basis{side}"]
        statistics.addmm_(own, own.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if step in (1, 10) or step % _STEPS_PER_BASIS == 0:
            # One step of subspace iteration follows the eigenvectors, and keeps their order for `square`.
            image = statistics @ basis
            order = (image * basis).sum(0).argsort(descending=True)
            state["square"] = state["square"].index_select(side, order)
            basis.copy_(torch.linalg.qr(image[:, order].double())[0])
    left, right, mean, square = state["basis0"], state["basis1"], state["mean"], state["square"]
    mean.lerp_(gradient, 1 - _MOMENTUM)
    square.lerp_((left.T @ gradient @ right).square(), 1 - _MEMORY)
    update = left @ (left.T @ mean @ right / (square.sqrt() + 1e-12)) @ right.T
    bias_correction = (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
    parameter.sub_(update.reshape(parameter.shape), alpha=rate * bias_correction)
