"""Brings a process's share of the training signals to a network, a part at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from pdedsl.data.observations import Observations
from pdedsl.data.stream import Stream, part_ranges
from pdedsl.errors import PdedslError
from pdedsl.learn.loop import Budget
from pdedsl.solve.backends.devices import pick_device
from pdedsl.solve.backends.threads import in_order

# Arrays (signal, ...) for the network, from some signals.
Prepare = Callable[[Observations, np.random.Generator], Sequence[np.ndarray]]


class Feed:
    """`prepare` gives about `numbers` numbers for a signal. Up to `most_held` signals are kept for validation."""

    def __init__(self, stream: Stream, budget: Budget, prepare: Prepare, numbers: int, most_held: int) -> None:
        self.stream, self.seed, self.prepare, self.device = stream, budget.seed, prepare, pick_device(budget.device)
        first, *others = budget.processes.share(stream.signals, numbers)
        held = min(max(1, most_held // budget.processes.size), max(1, len(first) // 10))
        self.parts = [first[held:] or first, *others]
        self._only = None if others else self._load(self.parts[0], 0)
        self.validation = self._load(first[:held], 0) or self._only or []
        if not self.validation:
            raise PdedslError(
                "the equation has no finite value on the training data; look for a root or a division by zero"
            )

    def part(self, number: int, epoch: int) -> list[torch.Tensor]:
        """A part in which every signal blew up gives way to others, so that the processes stay in step."""
        return self._only or self._load(self.parts[number], epoch) or self.validation

    def _load(self, rows: range, epoch: int) -> list[torch.Tensor]:
        def work(batch: range) -> Sequence[np.ndarray]:
            data = self.stream.read(rows[batch.start : batch.stop]).without_empty()
            if not data.signals:
                return []
            arrays = self.prepare(data, np.random.default_rng([self.seed, epoch, rows[batch.start]]))
            finite = np.all([np.isfinite(array).reshape(len(array), -1).all(axis=1) for array in arrays], axis=0)
            return [array[finite] for array in arrays] if finite.any() else []

        batches = part_ranges(len(rows), 8 * self.stream.values_per_signal)
        pieces = zip(*filter(None, in_order(work, batches)), strict=True)
        return [torch.as_tensor(np.concatenate(piece), device=self.device) for piece in pieces]
