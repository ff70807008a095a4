"""`train`."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pdedsl.api.inputs import placing, read_options, refuse_options, refuse_std, require, stream_for, with_settings
from pdedsl.api.outputs import OptionalPath
from pdedsl.api.splitting import Split, split_data
from pdedsl.data.patterns import paths_in
from pdedsl.data.read import Source
from pdedsl.language.complete import complete
from pdedsl.language.family import Family
from pdedsl.language.load import FamilyLike, load_family
from pdedsl.learn.default import train_default
from pdedsl.learn.distributed import join_processes
from pdedsl.learn.loop import Budget
from pdedsl.learn.published.settings import Sizes, require_known, require_suitable
from pdedsl.learn.store import Model, check_model_output
from pdedsl.results.scores import Scores, context_frames
from pdedsl.solve.backends.devices import check_device

DEFAULT_CONTEXT = 0.2


def train(
    family: FamilyLike,
    data: Source | None = None,
    output: OptionalPath = None,
    *,
    context: float = DEFAULT_CONTEXT,
    set: Mapping[str, float] | None = None,
    seed: int = 0,
    method: str = "default",
    n: int | None = None,
    noise: float = 0.0,
    epochs: int | None = None,
    minutes: float | None = None,
    resume: bool = False,
    device: str = "auto",
    supervised: bool = False,
    network: Mapping[str, float] | None = None,
    **reading: Any,
) -> Model:
    """Trains without labels, on `data` or else on `n` simulated signals, and scores on unseen ones.

    `network` sets the sizes and alpha of the published methods. With `output` the model is saved to that folder.
    """
    require(seed >= 0, "--seed is 0 or more")
    check_device(device)
    loaded, began = with_settings(load_family(family), set), time.perf_counter()
    reading |= placing(loaded, set)
    options = read_options(data, reading)
    if output is None:
        refuse_options("training without an output, which keeps no checkpoint", resume=resume)
    if loaded.steady:
        refuse_options("a steady family", context=context != DEFAULT_CONTEXT, noise=noise != 0, network=network)
        refuse_std("a steady model", loaded.field_names, options)
    else:
        refuse_options("a time-dependent family, which trains without labels", supervised=supervised)
        require_known(method)
    checkpoint = None if output is None else Path(f"{Path(output).resolve()}.checkpoint")
    with join_processes() as processes:
        if output is not None:
            processes.on_leader(partial(check_model_output, output, [family, *paths_in(data)]))
        budget = Budget(epochs, minutes, seed, device, checkpoint, resume, processes=processes)
        if loaded.steady:
            from pdedsl.api import steady_training

            stream = None if data is None else stream_for(loaded, data, reading)
            return steady_training.train(loaded, stream, output, method, n, supervised, budget)
        require_suitable(method, complete(loaded))
        refuse_for_methods([method], loaded, network or {}, epochs=epochs, minutes=minutes, resume=resume)
        context_frames(100, context)
        sizes, split = Sizes.of(network or {}), split_data(loaded, data, n, noise, seed, reading, device=device)
        trained = train_method(method, split, context, budget, sizes)
        if "history" not in trained.settings:
            # Whether the data can teach a network is known only once whole signals have been fitted.
            refuse_options("these data, from which no network can learn", epochs=epochs, minutes=minutes, resume=resume)

        def finish() -> bytes:
            scores = split.score(trained, device) if split.unseen.signals else None
            model = _with_summary(trained, split, scores, time.perf_counter() - began)
            if output is not None:
                model.save(output, None if scores is None else partial(_draw, split.family, scores))
                budget.discard_checkpoint()
            return model.to_bytes()

        return Model.from_bytes(split.family, processes.from_leader(finish))


def refuse_for_methods(
    methods: Collection[str], family: Family, network: Mapping[str, float], **budget: object
) -> None:
    """Refuses the sizes, and the options of a network's `budget`, that none of these methods would use."""
    published = {*methods} - {"default", "di"}
    if not published:
        case = f"--method {' or '.join(methods)}"
        refuse_options(case, network=network)
        if "default" not in methods:
            refuse_options(f"{case}, which trains no network", **budget)
        elif all(unknown.shared for unknown in family.unknowns):
            refuse_options("a family whose signals have no unknowns of their own, so that no network trains", **budget)
    has_function_heads = "paper" in methods and any(unknown.arguments for unknown in family.unknowns)
    require(
        has_function_heads or not network.get("field_heads"),
        "--network field_heads does not apply without --method paper and an unknown function; leave it out",
    )


def train_method(
    method: str,
    split: Split,
    context: float,
    budget: Budget,
    sizes: Sizes,
    watch: Callable[[Model, float], object] = lambda *_: None,
) -> Model:
    frames = context_frames(len(split.seen.head.times), context)
    if method == "default":
        model = train_default(split.family, split.seen, frames, budget)
    else:
        from pdedsl.learn.published.training import train_published

        model = train_published(method, split.family, split.seen, frames, budget, sizes, watch)
    return replace(model, settings={**model.settings, "context": context, "context_frames": frames})


def _with_summary(model: Model, split: Split, scores: Scores | None, seconds: float) -> Model:
    rows = [("trained on", f"{split.seen.signals:,} signals in {seconds:.0f} s, with scoring")]
    if scores is None:
        return replace(model, summary=tuple(rows))
    rows += [("unseen " + label if label == "signals" else label, text) for label, text in scores.rows()]
    found = scores.result.signals[0].coefficients
    shared = {
        unknown.name: found[unknown.name]
        for unknown in split.family.unknowns
        if unknown.shared and unknown.name in found
    }
    rows += [(f"shared {name}", str(value)) for name, value in shared.items()]
    record = scores.to_json() | {
        "training_signals": split.seen.signals,
        "shared": {n: v.to_json() for n, v in shared.items()},
    }
    return replace(model, scores=record, summary=tuple(rows))


def _draw(family: Family, scores: Scores, path: Path) -> None:
    """The signal with the median error."""
    from pdedsl.report.figures import result_figure, save_figure

    signal = int(np.argsort(scores.prediction_errors)[(np.isfinite(scores.prediction_errors).sum() - 1) // 2])
    end = scores.data.times[-scores.context if family.time.backward else scores.context - 1]
    save_figure(
        result_figure(scores.result, scores.forecast, scores.data, signal, ("truth", "forecast", "error"), end), path
    )
