"""The one training loop: validation, early stopping, checkpoints, and the same result from the same seed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from pdedsl.errors import InputError, PdedslError
from pdedsl.learn.checkpoints import Checkpoint, weights_of
from pdedsl.learn.distributed import ProcessGroup
from pdedsl.progress import bar

Network = TypeVar("Network", bound=torch.nn.Module)

_CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class Budget:
    """Training ends after `epochs`, or `minutes`, or when validation stops improving."""

    epochs: int | None = None
    minutes: float | None = None
    seed: int = 0
    device: str = "auto"
    checkpoint: Path | None = None
    resume: bool = False
    # `time.process_time` makes a budget independent of other work on the machine.
    clock: Callable[[], float] = time.perf_counter
    processes: ProcessGroup = ProcessGroup()

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 0 or self.minutes is not None and not self.minutes > 0:
            raise InputError("--epochs and --minutes must be positive")


class Lesson(NamedTuple):
    """`loss(rows)` is the mean over those of the `signals`, each on a random patch."""

    signals: int
    loss: Callable[[np.ndarray], torch.Tensor]


@dataclass(frozen=True)
class Task:
    """This process's share of the training signals, in parts. `lesson(part, epoch)` brings one into memory."""

    network: torch.nn.Module
    parts: list[range]
    lesson: Callable[[int, int], Lesson]
    validation_loss: Callable[[], torch.Tensor]
    default_epochs: int
    # Signals in one step, over all processes.
    batch: int
    learning_rate: float


@dataclass
class History:
    # (seconds, training loss, validation loss) for each epoch.
    epochs: list[tuple[float, float, float]] = field(default_factory=list)
    best: float = math.inf
    best_epoch: int = 0

    @property
    def seconds(self) -> float:
        return self.epochs[-1][0] if self.epochs else 0.0


def seeded(make: Callable[[], Network], seed: int) -> Network:
    """Builds a network without touching the caller's random state."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return make()


def run(task: Task, budget: Budget, watch: Callable[[float], object] = lambda seconds: None) -> History:
    """Leaves the network with its best weights. `watch` is called after each epoch, outside the budget."""
    network, processes = task.network, budget.processes
    optimiser, together = (
        torch.optim.Adam(network.parameters(), task.learning_rate, fused=True),
        processes.together(network),
    )
    epochs = budget.epochs if budget.epochs is not None else 10**9 if budget.minutes else task.default_epochs
    seconds = 60 * budget.minutes if budget.minutes else math.inf
    history, best = History(best=_validate(task, processes)), weights_of(network)
    signals = int(processes.gather([max(map(len, task.parts))]).sum())
    identity = repr((history.best, signals, len(task.parts), budget.seed, epochs, seconds))
    checkpoint = Checkpoint(budget.checkpoint, identity, network, optimiser, processes)
    if budget.resume and (restored := checkpoint.restore()):
        history, best = History(**restored[0]), restored[1]
    saved, batches, shown = history.seconds, math.ceil(signals / task.batch), 0.0
    steps = batches * len(task.parts)
    with bar("training the network", 1) as advance:
        while (epoch := len(history.epochs)) < epochs and history.seconds < seconds:
            began, losses = budget.clock() - history.seconds, list[float]()
            for step, loss in enumerate(_losses(task, budget.seed, epoch, batches)):
                # All processes follow one clock, so that they take the same steps.
                spent = processes.gather([budget.clock() - began])[0, 0] / seconds if budget.minutes else 0.0
                if spent >= 1 and len(task.parts) > 1 and losses:
                    break
                done = min(1, max((epoch + step / steps) / epochs, spent))
                warm = min(1.0, (epoch * steps + step + 1) / 20)
                optimiser.param_groups[0]["lr"] = task.learning_rate * warm * (1.001 + math.cos(math.pi * done)) / 2
                optimiser.zero_grad()
                (value := together(loss)).backward()
                if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
                    optimiser.step()
                losses.append(value.item())
                advance(done - shown)
                shown = done
            validation = _validate(task, processes)
            clocks, means = processes.gather([budget.clock() - began, sum(losses) / len(losses)]).T
            history.epochs.append((float(clocks[0]), float(means.mean()), validation))
            if validation < history.best:
                history.best, history.best_epoch, best = validation, epoch + 1, weights_of(network)
            watch(history.seconds)
            # The rate of learning falls to the end, so a plateau counts only once it is long and late.
            if epoch + 1 - history.best_epoch >= max(5, (epoch + 1) / 2) and shown > 0.3:
                break
            if history.seconds - saved >= _CHECKPOINT_SECONDS:
                checkpoint.store(vars(history), best)
                saved = history.seconds
    if not math.isfinite(history.best):
        raise PdedslError("training found no finite loss; the data may not suit the family")
    network.load_state_dict(best)
    return history


def _losses(task: Task, seed: int, epoch: int, batches: int) -> Iterator[Callable[[], torch.Tensor]]:
    """One epoch. Every part gives as many batches, which keeps the processes in step."""
    random = np.random.default_rng([seed, epoch])
    for part in random.permutation(len(task.parts)).tolist():
        lesson = task.lesson(part, epoch)
        # A part whose signals blew up may hold fewer than it has batches.
        order = np.resize(random.permutation(lesson.signals), max(lesson.signals, batches))
        yield from (partial(lesson.loss, rows) for rows in np.array_split(order, batches))


def _validate(task: Task, processes: ProcessGroup) -> float:
    with torch.no_grad():
        value = float(processes.gather([task.validation_loss().item()]).mean())
    return value if math.isfinite(value) else math.inf
