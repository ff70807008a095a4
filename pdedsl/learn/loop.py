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
from pdedsl.learn.descent import Descent
from pdedsl.learn.distributed import ProcessGroup
from pdedsl.progress import bar

Network = TypeVar("Network", bound=torch.nn.Module)

_CHECKPOINT_SECONDS = 30
# Steps in a row without a finite gradient, after which a task that has no best weights to fall back on fails.
_MOST_FAILURES = 20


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

    def discard_checkpoint(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.unlink(missing_ok=True)


class Lesson(NamedTuple):
    """`loss(rows)` is the mean over those of the `signals`."""

    signals: int
    loss: Callable[[np.ndarray], torch.Tensor]


@dataclass(frozen=True)
class Task:
    """This process's share of the training signals, in parts. `lesson(part, epoch)` brings one into memory."""

    network: torch.nn.Module
    parts: list[range]
    lesson: Callable[[int, int], Lesson]
    # Signals in one step, over all processes.
    batch: int
    descent: Descent
    # Without one, training runs to the end of its budget and keeps the last weights.
    validation_loss: Callable[[], torch.Tensor] | None = None
    # Where the budget sets no end, training ends at the first of these.
    default_epochs: float = math.inf
    default_steps: float = math.inf


@dataclass
class History:
    # (seconds, training loss, validation loss) for each epoch.
    epochs: list[tuple[float, float, float]] = field(default_factory=list)
    best: float = math.inf
    best_epoch: int = 0
    # Those that changed the weights.
    steps: int = 0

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
    optimiser = task.descent.optimiser(network.parameters(), task.descent.learning_rate)
    together = processes.together(network)
    validates = task.validation_loss is not None

    signals = int(processes.gather([max(map(len, task.parts))]).sum())
    batches = math.ceil(signals / task.batch)
    per_epoch = batches * len(task.parts)
    steps = _most_steps(task, budget, per_epoch)
    seconds = 60 * budget.minutes if budget.minutes else math.inf

    history, best = History(best=_validate(task, processes)), weights_of(network)
    # The untrained network's loss tells these data and this method from others.
    first_loss = history.best if validates else _first_loss(task, processes)
    identity = repr((first_loss, signals, len(task.parts), budget.seed, steps, seconds))
    checkpoint = Checkpoint(budget.checkpoint, identity, network, optimiser, processes)
    if budget.resume and (restored := checkpoint.restore()):
        history, best = History(**restored[0]), restored[1]

    saved, shown, failures = history.seconds, 0.0, 0
    with bar("training the network", 1) as advance:
        while (epoch := len(history.epochs)) * per_epoch < steps and history.seconds < seconds:
            began, losses = budget.clock() - history.seconds, list[float]()
            for step, loss in enumerate(_losses(task, budget.seed, epoch, batches), epoch * per_epoch):
                # All processes follow one clock, so that they take the same steps.
                spent = processes.gather([budget.clock() - began])[0, 0] / seconds if budget.minutes else 0.0
                done = min(1, max(step / steps, spent))
                if done == 1 and losses:
                    break
                optimiser.zero_grad()
                value = together(loss)
                value.backward()
                losses.append(value.item())
                if task.descent.step(optimiser, step, done):
                    history.steps += 1
                    failures = 0
                else:
                    failures += 1
                if failures > _MOST_FAILURES and not validates:
                    raise PdedslError(
                        "training failed: the equation is not finite at the states that the network proposes"
                    )
                advance(done - shown)
                shown = done
            validation = _validate(task, processes)
            clocks, means = processes.gather([budget.clock() - began, sum(losses) / len(losses)]).T
            history.epochs.append((float(clocks[0]), float(means.mean()), validation))
            if validation < history.best or not validates:
                history.best, history.best_epoch, best = validation, epoch + 1, weights_of(network)
            watch(history.seconds)
            # The rate of learning falls to the end, so a plateau counts only once it is long and late.
            if epoch + 1 - history.best_epoch >= max(5, (epoch + 1) / 2) and shown > 0.3:
                break
            if history.seconds - saved >= _CHECKPOINT_SECONDS:
                checkpoint.store(vars(history), best)
                saved = history.seconds
    if validates and not math.isfinite(history.best):
        raise PdedslError("training found no finite loss; the data may not suit the family")
    network.load_state_dict(best)
    return history


def _most_steps(task: Task, budget: Budget, per_epoch: int) -> float:
    if budget.epochs is not None:
        return budget.epochs * per_epoch
    if budget.minutes:
        return math.inf
    return min(task.default_epochs * per_epoch, task.default_steps)


def _losses(task: Task, seed: int, epoch: int, batches: int) -> Iterator[Callable[[], torch.Tensor]]:
    """One epoch. Every part gives as many batches, which keeps the processes in step."""
    random = np.random.default_rng([seed, epoch])
    for part in random.permutation(len(task.parts)).tolist():
        lesson = task.lesson(part, epoch)
        # A part whose signals blew up may hold fewer than it has batches.
        order = np.resize(random.permutation(lesson.signals), max(lesson.signals, batches))
        yield from (partial(lesson.loss, rows) for rows in np.array_split(order, batches))


def _validate(task: Task, processes: ProcessGroup) -> float:
    if task.validation_loss is None:
        return math.nan
    return _mean_loss(task.validation_loss, processes)


def _first_loss(task: Task, processes: ProcessGroup) -> float:
    lesson = task.lesson(0, 0)
    rows = np.arange(min(task.batch, lesson.signals))
    return _mean_loss(partial(lesson.loss, rows), processes)


def _mean_loss(loss: Callable[[], torch.Tensor], processes: ProcessGroup) -> float:
    with torch.no_grad():
        value = float(processes.gather([loss().item()]).mean())
    return value if math.isfinite(value) else math.inf
