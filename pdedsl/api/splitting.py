"""Training signals, read or simulated, and unseen ones to score on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdedsl.api.inputs import aligned, read_for, require, require_noise, say, stream_for
from pdedsl.api.predicting import score_model
from pdedsl.api.simulating import plan_simulation, simulate
from pdedsl.data import stream as sizes
from pdedsl.data.observations import Observations
from pdedsl.data.read import Source
from pdedsl.data.stream import Stream
from pdedsl.errors import PdedslError
from pdedsl.estimate.model.alignment import align
from pdedsl.language.complete import complete
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Family
from pdedsl.learn.store import Model
from pdedsl.progress import log
from pdedsl.results.scores import Scores
from pdedsl.synthetic.draws import add_noise, spreads
from pdedsl.synthetic.evolving import output_coordinates

# Simulated training data by default: the values in all, and the most signals with a declared step and without one.
_VALUES = 4e7
_MOST_SIGNALS = (10_000, 200)
_MOST_HELD_OUT = 1_000


@dataclass(frozen=True)
class Split:
    """A completed family with signals to train on and, if there are enough, unseen ones to score on."""

    family: Family
    seen: Stream
    # With their noise, and as they were before it was added: what forecasts are scored against.
    unseen: Stream
    reference: Stream

    def score(self, model: Model, device: str = "auto") -> Scores:
        unseen, reference = (stream.read().without_empty() for stream in (self.unseen, self.reference))
        return score_model(model, self.family, unseen, model.settings["context_frames"], device, reference)


def split_data(
    family: Family,
    data: Source | None,
    count: int | None,
    noise: float,
    seed: int,
    reading: dict[str, Any],
    unseen: int | None = None,
    device: str = "auto",
) -> Split:
    require(count is None or count >= 1, f"-n is the number of training signals, at least 1, not {count}")
    require_noise(noise)
    if data is None:
        family = complete(family)
        size = len(family.fields) * math.prod(map(len, output_coordinates(family).values()))
        count = count or int(np.clip(_VALUES // size, 16, _MOST_SIGNALS[not family.time.step]))
        unseen = unseen or int(np.clip(count // (10 if family.time.step else 8), 8, _MOST_HELD_OUT))
        family, clean = _usable(family, _simulated(family, count + unseen, seed, device))
    else:
        family, clean = _usable(family, stream_for(family, data, reading))
    total, noisy = clean.signals, _with_noise(clean, noise, seed) if noise else clean
    most = max(8, sizes.WHOLE_VALUES // (8 * clean.values_per_signal))
    unseen = min(unseen or int(np.clip(total // 10, 1, _MOST_HELD_OUT)), total // 2, most)
    if not unseen:
        say("one signal leaves none to score on; `pdedsl fit` needs no training")
    seen, last = range(min(count or total, total - unseen)), range(total - unseen, total)
    without_truth = noisy.map(lambda part, _: part.without_truth())
    return Split(family, without_truth.select(seen), noisy.select(last), clean.select(last))


def _simulated(family: Family, count: int, seed: int, device: str) -> Stream:
    """Signals that cannot all be kept are simulated again whenever they are read."""
    simulation = plan_simulation(family, count, seed=seed, device=device)
    if not simulation.fits_in_memory:
        simulation = simulation.surveyed()
        return Stream(count, lambda rows: read_for(family, simulation.some(rows), {}))
    data = simulate(simulation.family, n=count, seed=seed, device=device)
    if (data["signal_status"] != "ok").all():
        raise PdedslError(
            "every simulated signal blew up, so there is nothing to train on; check the `simulate:` block"
        )
    return Stream.of(read_for(family, data, {}))


def _usable(family: Family, stream: Stream) -> tuple[Family, Stream]:
    """Inside the domain. Of data too large to load, signals with no values are left out as they are met."""
    if not stream.fits_in_memory:
        completed, head = align(family, stream.head)
        say(*head.notes, *assumptions(completed))
        return completed, stream.map(lambda part, _: align(family, part)[1])
    data = stream.read()
    if empty := data.empty.sum():
        log.warning("left out %d signals that blew up or hold no values", empty)
    family, data = aligned(family, data.without_empty())
    return family, Stream.of(data)


def _with_noise(stream: Stream, share: float, seed: int) -> Stream:
    leading = stream.select(range(sizes.leading_signals(stream.signals, stream.values_per_signal)))
    std = {name: share * spread for name, spread in spreads(part.values for part in leading.parts()).items()}

    def noisy(part: Observations, rows: np.ndarray) -> Observations:
        values = {name: array.copy() for name, array in part.values.items()}
        add_noise(values, std, seed, rows)
        return replace(part, values=values)

    return Stream.of(stream.map(noisy).read()) if stream.fits_in_memory else stream.map(noisy)
