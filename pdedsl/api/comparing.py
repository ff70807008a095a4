"""`compare`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pdedsl.api.inputs import placing, read_options, require, say, with_settings
from pdedsl.api.outputs import OptionalPath, check_outputs
from pdedsl.api.splitting import Split, split_data
from pdedsl.api.training import DEFAULT_CONTEXT, refuse_for_methods, train_method
from pdedsl.data.read import Source
from pdedsl.errors import InputError
from pdedsl.language.complete import complete
from pdedsl.language.family import Family
from pdedsl.language.load import FamilyLike, load_family
from pdedsl.learn.loop import Budget
from pdedsl.learn.published.settings import METHODS, Sizes, require_known, require_suitable
from pdedsl.report.comparison import Comparison, Run
from pdedsl.results.scores import context_frames
from pdedsl.solve.backends.devices import check_device

_MINUTES = 2.0
_SWEEPS = ("size", "context", "noise")


def compare(
    family: FamilyLike,
    data: Source | None = None,
    *,
    methods: Sequence[str] | None = None,
    report: OptionalPath = None,
    context: float = DEFAULT_CONTEXT,
    n: int | None = None,
    noise: float = 0.0,
    epochs: int | None = None,
    minutes: float | None = None,
    sweeps: Mapping[str, Sequence[float]] | None = None,
    network: Mapping[str, float] | None = None,
    set: Mapping[str, float] | None = None,
    seed: int = 0,
    device: str = "auto",
    clock: Callable[[], float] = time.perf_counter,
    **reading: Any,
) -> Comparison:
    """Trains each method on the same signals with the same budget (2 minutes unless given), and scores them alike.

    `sweeps` maps `size`, `context` or `noise` to values at which all methods are trained again.
    """
    check_outputs(None, report, [family, data])
    check_device(device)
    loaded, sizes, sweeps = with_settings(load_family(family), set), Sizes.of(network or {}), sweeps or {}
    reading |= placing(loaded, set)
    require(not loaded.steady, "compare is for time-dependent families; for a steady one use `train --method`")
    require({*sweeps} <= {*_SWEEPS}, f"sweeps are over {', '.join(_SWEEPS)}")
    require(
        all(size >= 1 for size in sweeps.get("size", ())) and all(level >= 0 for level in sweeps.get("noise", ())),
        "a sweep holds a negative value",
    )
    for ratio in (context, *sweeps.get("context", ())):
        context_frames(100, ratio)
    chosen, skipped = _choose(complete(loaded), methods)
    refuse_for_methods(chosen, loaded, network or {}, epochs=epochs, minutes=minutes)
    read_options(data, reading)
    say(*skipped.values())
    budget = Budget(epochs, minutes or (None if epochs is not None else _MINUTES), seed, device, clock=clock)

    def run_all(split: Split, ratio: float) -> dict[str, Run]:
        require(split.unseen.signals > 0, "compare needs at least 2 signals, so that one is unseen")
        runs = {}
        for method in chosen:
            say(f"method {method}")
            began = clock()
            model = train_method(method, split, ratio, budget, sizes)
            trained = clock()
            runs[method] = Run(
                split.score(model, device), trained - began, clock() - trained, model.settings.get("history", ())
            )
        return runs

    split = split_data(loaded, data, n, noise, seed, reading, device=device)
    runs, unseen = run_all(split, context), split.unseen.signals
    swept: dict[str, dict[float, dict[str, dict[str, Any]]]] = {setting: {} for setting in sweeps}
    for setting, value in ((setting, value) for setting, values in sweeps.items() for value in values):
        size, level = int(value) if setting == "size" else n, value if setting == "noise" else noise
        again = split if setting == "context" else split_data(loaded, data, size, level, seed, reading, unseen, device)
        swept[setting][value] = {
            m: run.to_json() for m, run in run_all(again, value if setting == "context" else context).items()
        }
    comparison = Comparison(split.family, runs, skipped, swept)
    if report is not None:
        from pdedsl.report.page import write_page

        reasons = [("Methods left out", "\n".join(skipped.values()))] * bool(skipped)
        sections = [("Family", loaded.source.text), ("Scores on unseen signals", comparison.rows()), *reasons]
        write_page(
            report,
            f"pdedsl compare: {os.path.basename(loaded.source.name)}",
            [*sections, *comparison.figures().items()],
        )
    return comparison


def _choose(family: Family, methods: Sequence[str] | None) -> tuple[list[str], dict[str, str]]:
    """A method that was asked for by name must serve the family; others that cannot are left out, with the reason."""
    chosen, skipped = [], {}
    for method in dict.fromkeys(methods or ("default", *METHODS)):
        require_known(method)
        try:
            require_suitable(method, family)
            chosen.append(method)
        except InputError as reason:
            if methods:
                raise
            skipped[method] = str(reason)
    return chosen, skipped
