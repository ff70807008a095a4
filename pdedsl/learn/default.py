"""Trains the default estimator, with no labels.

After whole signals have been fitted, the network learns on one random patch for each signal and epoch. Its loss is
the equation on the whole signal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from pdedsl.data import stream as sizes
from pdedsl.data.observations import Observations
from pdedsl.data.stream import Stream
from pdedsl.estimate.guess.weak import TimeTests, WeakForm, has_weak_form
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import stored_knots
from pdedsl.estimate.optimise.priors import Population
from pdedsl.language.family import Family
from pdedsl.learn import loop
from pdedsl.learn.descent import Descent
from pdedsl.learn.feed import Feed
from pdedsl.learn.network import PriorNetwork
from pdedsl.learn.patches import Patches, read_patches
from pdedsl.learn.store import Model
from pdedsl.learn.whole_signals import fit_whole_signals
from pdedsl.progress import bar
from pdedsl.solve.space.resample import is_uniform

# By default the network sees this many patches, in at most this many epochs, and every signal at least once.
_PATCHES, _EPOCHS = 100_000, 10


def train_default(family: Family, stream: Stream, frames: int, budget: loop.Budget) -> Model:
    model = fit_whole_signals(family, stream, budget.seed, budget.processes)
    fixed = {unknown.name: model.arrays[f"shared/{unknown.name}"] for unknown in family.unknowns if unknown.shared}
    experiment = partial(Experiment, family, knots=stored_knots(model.settings["knots"]), fixed=fixed)
    if "mean" not in model.arrays or not has_weak_form(experiment(stream.head)):
        return model
    network, history = _train_network(experiment, stream, frames, model.arrays["mean"], model.arrays["factor"], budget)
    weights = {f"network/{name}": value.cpu().numpy() for name, value in network.state_dict().items()}
    return replace(model, settings={**model.settings, "history": history.epochs}, arrays={**model.arrays, **weights})


def _train_network(
    experiment: Callable[[Observations], Experiment],
    stream: Stream,
    frames: int,
    mean: np.ndarray,
    factor: np.ndarray,
    budget: loop.Budget,
) -> tuple[PriorNetwork, loop.History]:
    epochs = min(_EPOCHS, math.ceil(_PATCHES / stream.signals)) if budget.epochs is None else budget.epochs
    # Projecting costs more than learning, so the patches of all epochs are drawn at once where they fit in memory.
    numbers = (len(mean) + 6) ** 2
    room = sizes.WHOLE_VALUES // (numbers * stream.signals) - 1
    draws, epochs = max(1, min(epochs, 50, room)), 1 if room < 1 and budget.epochs is None else epochs

    def prepare(data: Observations, random: np.random.Generator) -> list[np.ndarray]:
        return _draw_patches(experiment(data), frames, draws, mean, factor, random)

    with bar("projecting the equations", None):
        feed = Feed(stream, budget, prepare, (draws + 1) * numbers, 1000)
    features = (feed.part(0, 0) if len(feed.parts) == 1 else feed.validation)[0][:, 1]
    network = loop.seeded(lambda: PriorNetwork(features.shape[1], len(mean)), budget.seed).to(feed.device)
    network.centre, network.spread = features.mean(0), features.std(0, correction=0).clamp(min=1e-30)

    def loss(arrays: Sequence[torch.Tensor], patch: int, rows: np.ndarray | slice) -> torch.Tensor:
        features, matrix, target, whole = arrays
        gap = network(features[rows, patch], matrix[rows, patch], target[rows, patch]) - whole[rows]
        return torch.einsum("si,sij,sj->s", gap, matrix[rows, 0], gap).clamp(min=0).div(len(mean)).log1p().mean()

    def lesson(part: int, epoch: int) -> loop.Lesson:
        arrays = feed.part(part, epoch)
        return loop.Lesson(len(arrays[0]), partial(loss, arrays, 1 + epoch % draws))

    validation = partial(loss, feed.validation, 1, slice(None))
    task = loop.Task(network, feed.parts, lesson, batch=128, descent=Descent(3e-3), validation_loss=validation)
    return network, loop.run(task, replace(budget, epochs=epochs))


def _draw_patches(
    experiment: Experiment, frames: int, draws: int, mean: np.ndarray, factor: np.ndarray, random: np.random.Generator
) -> list[np.ndarray]:
    """`Patches` as (signal, patch, ...), where patch 0 is the whole signal; then the heads that it gives."""
    form, everyone = WeakForm(experiment), np.arange(len(experiment))
    origin = linearisation_point(form, population_of(mean, factor))
    slopes, frames = form.slopes(origin, everyone), min(frames, len(form.times))
    drawn: list[Patches] = [
        read_patches(
            form, form.projected, form.equations(form.projected, slopes, form.tests), form.tests, origin, mean, factor
        )
    ]
    for _ in range(draws):
        # A context begins with its signal, so early patches are drawn more often than late ones.
        firsts = (random.random(len(experiment)) ** 3 * (len(form.times) - frames + 1)).astype(int)
        firsts = firsts if is_uniform(form.times) else np.full_like(firsts, firsts[0])
        window = firsts[:, None] + np.arange(frames)
        projected = np.take_along_axis(form.projected, window[:, None, :, None], axis=2)
        tests = TimeTests.at(form.times[window[0]])
        normal = form.equations(projected, np.moveaxis(slopes[everyone[:, None], :, :, window], 1, 3), tests)
        drawn.append(read_patches(form, projected, normal, tests, origin, mean, factor))
    whole = np.linalg.solve(np.nan_to_num(drawn[0].matrix) + np.eye(len(mean)), drawn[0].target[..., None])[..., 0]
    return [*(np.stack(arrays, axis=1) for arrays in zip(*drawn, strict=True)), whole]


def population_of(mean: np.ndarray, factor: np.ndarray) -> Population:
    inverse = np.linalg.inv(factor)
    return Population(mean, inverse.T @ inverse)


def linearisation_point(form: WeakForm, population: Population) -> np.ndarray:
    """Anywhere serves if the unknowns enter linearly; otherwise Gauss-Newton steps find the place."""
    signals, heads = len(form.experiment), form.experiment.heads
    if form.linear:
        return np.tile(population.mean.clip(heads.lower, heads.upper), (signals, 1))
    return form.solve(population)
