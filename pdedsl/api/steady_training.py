"""`train`, for steady families."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pdedsl.api.inputs import require, say
from pdedsl.api.outputs import OptionalPath
from pdedsl.api.steady import checked_problem
from pdedsl.data import stream as sizes
from pdedsl.data.observations import Observations
from pdedsl.data.stream import Stream
from pdedsl.estimate.model.steady_problem import SteadyProblem
from pdedsl.language.complete import complete
from pdedsl.language.describe import assumptions
from pdedsl.language.family import Family
from pdedsl.learn.loop import Budget
from pdedsl.learn.steady.training import Examples, choose_method, train_model
from pdedsl.learn.store import Model
from pdedsl.results.solutions import SteadyScores
from pdedsl.solve.steady.classical import solve_steady
from pdedsl.synthetic.datasets import unsolved_inputs
from pdedsl.synthetic.default_recipe import with_full_recipe
from pdedsl.synthetic.evolving import output_coordinates
from pdedsl.synthetic.truth import Truth

# Synthetic training inputs: the values in all, the most signals, and the most to score on.
_VALUES, _MOST_SIGNALS, _MOST_HELD_OUT = 2e7, 4000, 200


def train(
    family: Family,
    data: Stream | None,
    output: OptionalPath,
    method: str,
    n: int | None,
    supervised: bool,
    budget: Budget,
) -> Model:
    names = ", ".join(unknown.name for unknown in family.unknowns)
    require(
        not names,
        f"a steady model solves for known inputs: declare {names} as `given`, or recover it with `pdedsl fit`",
    )
    require(
        not any(axis.is_unbounded for axis in family.axes),
        "a steady model's network needs an even grid, so give each axis finite ends; `pdedsl fit` takes `inf`",
    )
    require(n is None or n >= 1, f"-n is the number of training signals, at least 1, not {n}")
    began, family = time.perf_counter(), complete(family) if data is None else family
    stream, held_out = _synthetic_inputs(family, n, budget.seed) if data is None else (data, max(1, data.signals // 10))
    held_out = min(held_out, _MOST_HELD_OUT, max(1, sizes.WHOLE_VALUES // (8 * stream.values_per_signal)))
    held_out = held_out if data is None else min(held_out, data.signals // 2)
    count, head = min(n or stream.signals, stream.signals - held_out), checked_problem(family, stream.head)
    say(*head.data.notes)
    method = choose_method(head.equations, Examples(head.inputs, head.data.signals), method)
    parts = budget.processes.share(count, 2 * stream.values_per_signal)

    def examples(rows: range) -> Examples:
        problem, signals = checked_problem(family, stream.read(rows)), len(rows)
        if not supervised:
            return Examples(problem.inputs, signals)
        solutions = solve_steady(head.equations, problem.inputs, signals).u if data is None else problem.solutions()
        return Examples(problem.inputs, signals, solutions)

    network, steps = train_model(head.equations, parts, examples, method, budget)
    labels, seconds = "with" if supervised else "without", time.perf_counter() - began
    rows = [("trained on", f"{count:,} inputs {labels} solutions: {steps:,} steps in {seconds:.0f} s")]

    def finish() -> bytes:
        model, draw = replace(network.stored(), summary=tuple(rows)), None
        if held_out:
            unseen = checked_problem(family, stream.read(range(stream.signals - held_out, stream.signals)))
            scores = SteadyScores.of(unseen, network.solve(head.equations, unseen.inputs, held_out))
            scored = [("unseen " + label if label == "signals" else label, text) for label, text in scores.rows()]
            record = scores.to_json() | {"training_signals": count, "steps": steps}
            model, draw = replace(model, scores=record, summary=(*rows, *scored)), partial(_draw_median, unseen, scores)
        if output is not None:
            model.save(output, draw)
            budget.discard_checkpoint()
        return model.to_bytes()

    return Model.from_bytes(network.family, budget.processes.from_leader(finish))


def _synthetic_inputs(family: Family, count: int | None, seed: int) -> tuple[Stream, int]:
    """Inputs with no solutions, and how many of them are for scoring."""
    require(bool(family.givens), "the family has no `given` input, so it has one solution; `pdedsl simulate` finds it")
    require(not family.has_measured_boundary, "a measured boundary needs --data")
    full, lines = with_full_recipe(family), output_coordinates(family)
    say(*assumptions(replace(full, assumed=full.assumed[len(family.assumed) :])))
    nodes = math.prod(len(lines[name]) for name in family.axis_names)
    count = count or int(np.clip(_VALUES // nodes, 16, _MOST_SIGNALS))
    held_out = int(np.clip(count // 10, 8, _MOST_HELD_OUT))

    def load(rows: np.ndarray) -> Observations:
        # A stream of its own, so that `simulate` with the same seed gives unseen inputs.
        return unsolved_inputs(Truth(full, rows, (seed, 1), {}), lines)

    return Stream(count + held_out, load), held_out


def _draw_median(problem: SteadyProblem, scores: SteadyScores, path: Path) -> None:
    from pdedsl.report.figures import save_figure
    from pdedsl.report.steady import steady_figure

    signal = int(np.argsort(scores.grid_errors)[max(0, np.isfinite(scores.grid_errors).sum() - 1) // 2])
    save_figure(steady_figure(problem.equations, problem.inputs, scores.proposal, scores.classical, signal), path)
