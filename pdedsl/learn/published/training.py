"""Trains a published method on one random patch of each signal in each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch

from pdedsl.data.observations import Observations
from pdedsl.data.stream import Stream
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import choose_knots
from pdedsl.language.family import Family
from pdedsl.learn import loop
from pdedsl.learn.descent import Descent
from pdedsl.learn.feed import Feed
from pdedsl.learn.published.networks import build
from pdedsl.learn.published.settings import Sizes
from pdedsl.learn.published.setup import Setup
from pdedsl.learn.store import Model

# By default the network sees this many patches, in at most this many epochs.
_PATCHES, _EPOCHS = 1_000_000, 100
_VALIDATION_SIGNALS = 500


def train_published(
    method: str,
    family: Family,
    stream: Stream,
    frames: int,
    budget: loop.Budget,
    sizes: Sizes,
    watch: Callable[[Model, float], object],
) -> Model:
    """`watch` sees the model and the seconds spent after each epoch."""
    data = stream.sample().without_empty()
    experiment = Experiment(family, data, choose_knots(family, data))
    setup = Setup.of(method, experiment, frames, sizes)
    if method == "di":
        return Model(family, method, setup.settings(), {})

    def prepare(data: Observations, _: np.random.Generator) -> list[np.ndarray]:
        return [Experiment(family, data, experiment.knots).states_on(setup.grid).astype(np.float32)]

    feed = Feed(stream, budget, prepare, len(data.times) * math.prod(setup.shape), _VALIDATION_SIGNALS)
    times = torch.tensor(data.times, dtype=torch.float32, device=feed.device)
    network = loop.seeded(lambda: build(setup), budget.seed).to(feed.device)
    sample = feed.part(0, 0)[0][:512]
    axes = (0, 1, *range(3, sample.ndim))
    network.centre[:] = sample.mean(axes).reshape(network.centre.shape)
    network.spread[:] = sample.std(axes).reshape(network.centre.shape).clamp(min=1e-30)
    network.change[:] = sample.diff(dim=1).square().mean(axes).sqrt().reshape(network.centre.shape).clamp(min=1e-30)

    def loss(signals: torch.Tensor, rows: np.ndarray, firsts: np.ndarray, random: np.random.Generator) -> torch.Tensor:
        window = torch.as_tensor(firsts[:, None] + np.arange(frames), device=feed.device)
        frame = torch.as_tensor(random.integers(frames - 1, size=len(rows)))
        return network.loss(signals[torch.as_tensor(rows)[:, None], window], times[window], frame)

    def lesson(part: int, epoch: int) -> loop.Lesson:
        (signals,) = feed.part(part, epoch)

        def on_random_patches(rows: np.ndarray) -> torch.Tensor:
            random = np.random.default_rng([budget.seed, epoch, feed.parts[part].start + rows[0]])
            return loss(signals, rows, random.integers(len(times) - frames + 1, size=len(rows)), random)

        return loop.Lesson(len(signals), on_random_patches)

    def validation_loss() -> torch.Tensor:
        """On the first patch, which is the one that inference is given."""
        rows = np.arange(len(feed.validation[0]))
        return loss(feed.validation[0], rows, 0 * rows, np.random.default_rng(0))

    def as_model(history: list[tuple[float, float, float]]) -> Model:
        arrays = {name: value.detach().cpu().numpy() for name, value in network.state_dict().items()}
        return Model(family, method, setup.settings() | {"history": history, "context_frames": frames}, arrays)

    epochs = min(_EPOCHS, math.ceil(_PATCHES / stream.signals))
    task = loop.Task(
        network,
        feed.parts,
        lesson,
        batch=128,
        descent=Descent(5e-4),
        validation_loss=validation_loss,
        default_epochs=epochs,
    )
    return as_model(loop.run(task, budget, lambda seconds: watch(as_model([]), seconds)).epochs)
