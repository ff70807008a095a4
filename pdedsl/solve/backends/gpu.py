"""The steppers' operations on torch tensors, through the generated torch kernels. All signals are one block."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdedsl.codegen.cache import load_source
from pdedsl.codegen.heads_source import heads_source
from pdedsl.codegen.torch_source import torch_module
from pdedsl.data.stream import as_index
from pdedsl.lowering.scheme import Scheme
from pdedsl.solve.parameters import Layout
from pdedsl.solve.time.errors import FLOORS, JITTER
from pdedsl.solve.time.job import BLEW_UP, OK, Job

# Recorded frames go to the host in batches of about this many numbers.
_BUFFERED = 2**25


class TensorBlock:
    """States are (signal, real state, *grid). `live` is (real state, *grid)."""

    def __init__(self, scheme: Scheme, layout: Layout, live: np.ndarray, lanes: int, device: torch.device) -> None:
        self.kernels, self.layout, self.device = torch_module(scheme), layout, device
        self.live = torch.as_tensor(live, device=device)
        self.zeros = torch.zeros((lanes, *live.shape), dtype=torch.float64, device=device)
        self.low = self.high = self.scale = self.zeros.new_zeros(lanes, len(live))
        self.pins = any(closure.pinned for closure in scheme.closures)

    def states(self, count: int) -> Tensor:
        return self.zeros.new_zeros((count, *self.zeros.shape))

    def enter(self, job: Job, signals: np.ndarray, u: Tensor) -> None:
        u.copy_(self._upload(job.start[signals]).reshape(u.shape))
        self.abandoned = job.abandoned
        parameters, spline = self._upload(job.parameters[signals]), load_source(heads_source((), {})).Spline
        self.coefficients = {
            name: spline(parameters[:, part].contiguous(), [(k.low, k.high, k.count) for k in knots])
            if (knots := self.layout.knots[name])
            else parameters[:, part.start]
            for name, part in self.layout.slices.items()
        }
        self.index, self.weight = self._upload(job.nodes.astype(np.int64)), self._upload(job.weight)
        self.frames: list[Tensor] = []

    def prepare(self, dt: float) -> None:
        """The torch kernels keep nothing between calls."""

    def close(self, u: Tensor, t: float) -> None:
        if self.pins:
            u.copy_(torch.stack([*self._call("on_nodes", u, t).values()], 1))

    def advance(self, u: Tensor, base: Tensor, out: Tensor, dt: float, t: float) -> None:
        torch.add(base, torch.stack([*self._call("rhs", u, t).values()], 1), alpha=dt, out=out)

    def combine(self, target: Tensor, f: tuple[float, ...], x: tuple[Tensor, ...]) -> None:
        torch.mul(x[0], f[0], out=target).add_(x[1], alpha=f[1]).add_(x[2], alpha=f[2]).add_(x[3], alpha=f[3])

    def euler(self, job: Job, states: Tensor, steps: int, begin: float, dt: float, count: int) -> None:
        for k in range(count):
            u = states[(steps + k) % 2]
            self.advance(u, u, states[(steps + k + 1) % 2], dt, begin + k * dt)
            if job.abandoned[0]:
                return

    def record(self, job: Job, signals: np.ndarray, u: Tensor, frame: int) -> None:
        rows = slice(job.first[frame], job.first[frame] + job.stops[frame + 1] - job.stops[frame])
        padded = torch.stack(self._call("pad", u, job.times[frame]), 1).flatten(2)
        self.frames.append((padded[:, :, self.index[rows]] * self.weight[rows]).sum(3))
        if frame == len(job.times) - 1 or len(self.frames) * self.frames[0].numel() > _BUFFERED:
            values, self.frames = torch.cat(self.frames, 2).cpu().numpy(), []
            job.values[as_index(signals), :, job.stops[frame + 1] - values.shape[2] : job.stops[frame + 1]] = values

    def leave(self, job: Job, signals: np.ndarray, u: Tensor, steps: int) -> None:
        self.close(u, job.times[-1])
        job.last[signals], job.steps[signals] = u.flatten(1).cpu().numpy(), steps
        blew_up = ~(abs(job.last[signals]) < 1e150).all(axis=1) & (job.status[signals] == OK)
        job.status[signals[blew_up]] = BLEW_UP

    def measure(self, u: Tensor, afresh: bool, keep: bool) -> None:
        low, high = u.flatten(2).aminmax(dim=2)
        low, high = (low, high) if afresh else (self.low.fmin(low), self.high.fmax(high))
        self.low, self.high = (low, high) if keep else (self.low, self.high)
        scale = (high - low).maximum(FLOORS[0] * high.abs())
        self.scale = scale.maximum(FLOORS[1] * scale.amax(1, keepdim=True))

    def worst(
        self, job: Job, signals: np.ndarray, new: Tensor, error: Tensor, magnify: float, waking: bool
    ) -> tuple[float, int]:
        squares, sizes = self._squares(error), self._squares(new)
        size = self.scale**2 * self.live[0].numel() + FLOORS[2] * sizes + 1e-300
        shares = squares * ((self.scale != 0) | (not waking)) / size + 0 * sizes
        values = np.where(job.status[signals] == OK, shares.sum(1).nan_to_num(np.inf).cpu().numpy(), -1)
        return (float(values.max()) ** 0.5, int(values.argmax())) if values.max() >= 0 else (0.0, -1)

    def jitter(self, direction: Tensor) -> None:
        nodes = torch.arange(self.live.numel(), dtype=direction.dtype, device=self.device)
        pattern = (nodes * JITTER % 1 - 0.5).reshape(*self.scale.shape[1:], -1)
        direction.copy_((pattern * (self.scale[..., None] + 1e-30)).reshape(direction.shape))

    def relative_size(self, direction: Tensor) -> float:
        direction.nan_to_num_(0, 0, 0).mul_(direction.abs() < 1e100)
        return ((self._squares(direction) / (self.scale + 1e-30) ** 2).nansum() / direction.numel()).sqrt().item()

    def _squares(self, values: Tensor) -> Tensor:
        return (values * self.live).square().flatten(2).sum(2)

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _call(self, kernel: str, u: Tensor, t: Any) -> Any:
        fields = dict(zip(self.kernels.STATES, u.unbind(1), strict=True))
        return getattr(self.kernels, kernel)(fields, t, self.coefficients)
