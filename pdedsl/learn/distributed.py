"""The processes that train together under `torchrun`. A lone process is a group of one."""

from __future__ import annotations

import gc
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module

import numpy as np
import torch
from torch import distributed, nn

from pdedsl.data import stream
from pdedsl.errors import InputError, PdedslError

# The others wait this long while the first process fits whole signals or scores.
_PATIENCE = timedelta(hours=6)


class _Call(nn.Module):
    """Makes any loss of a network its forward pass, which is where DistributedDataParallel listens."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, loss: Callable[[], torch.Tensor]) -> torch.Tensor:
        return loss()


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, signals: int, numbers: int) -> list[range]:
        """This process's signals, in parts where their `numbers` each would not fit in memory. All get as many."""
        if signals < 2 * self.size and self.size > 1:
            raise InputError(f"{self.size} processes need at least {2 * self.size} training signals, not {signals}")
        load = signals * numbers / (self.size * stream.WHOLE_VALUES)
        each = 1 if load <= 1 else max(1, min(signals // (2 * self.size), math.ceil(8 * load)))
        return stream.split_evenly(signals, each * self.size)[self.rank :: self.size]

    def together(self, network: nn.Module) -> Callable[[Callable[[], torch.Tensor]], torch.Tensor]:
        """Starts all processes from the first one's network. Gradients of a loss passed through this are averaged."""
        call = _Call(network)
        return call if self.size == 1 else nn.parallel.DistributedDataParallel(call, static_graph=True)

    def gather(self, values: np.ndarray | list[float]) -> np.ndarray:
        """(process, *values.shape)."""
        own = torch.tensor(np.array(values, float))
        everyone = [torch.empty_like(own) for _ in range(self.size)]
        if self.size > 1:
            distributed.all_gather(everyone, own)
        return torch.stack(everyone if self.size > 1 else [own]).numpy()

    def on_leader(self, work: Callable[[], object]) -> None:
        self.from_leader(lambda: (work(), b"")[1])

    def from_leader(self, make: Callable[[], bytes]) -> bytes:
        """What the first process makes, in all of them. If it fails, they all do."""
        if self.size == 1:
            return make()
        content, status = b"", 0
        try:
            content = make() if self.leads else content
        except PdedslError as problem:
            content, status = str(problem).encode(), problem.exit_status
        length, status = self.gather([len(content), status])[0].astype(int).tolist()
        message = torch.tensor(np.frombuffer(content.ljust(length), np.uint8))
        distributed.broadcast(message, 0)
        content = message.numpy().tobytes()
        if status:
            raise (InputError if status == InputError.exit_status else PdedslError)(content.decode())
        return content


@contextmanager
def join_processes() -> Iterator[ProcessGroup]:
    """Uses the caller's process group if there is one, and otherwise the one that `torchrun` describes."""
    is_described = int(os.environ.get("WORLD_SIZE", 1)) > 1 and {"RANK", "MASTER_ADDR"} <= set(os.environ)
    if not distributed.is_available() or not (is_described or distributed.is_initialized()):
        yield ProcessGroup()
        return
    is_ours = not distributed.is_initialized()
    if is_ours:
        # Loaded later, as an optimiser would load it, this keeps the group and its threads alive for good.
        import_module("torch._dynamo")
        has_gpus = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo", timeout=_PATIENCE)
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        if is_ours:
            # A thread of the group that outlives Python aborts the process, so nothing may still hold the group.
            gc.collect()
            distributed.destroy_process_group()
