"""Solves steady families for their inputs, by a trained network or classically."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from pdedsl.api.inputs import as_trained, require, say
from pdedsl.api.outputs import SIGNALS_IN_A_REPORT, OptionalPath, write_result_page
from pdedsl.api.parts import answer_in_parts, each_part, parts_for
from pdedsl.data.observations import Observations
from pdedsl.data.stream import Stream
from pdedsl.estimate.model.steady_problem import SteadyProblem
from pdedsl.language.family import Family
from pdedsl.results.solutions import SteadyScores, steady_result
from pdedsl.results.values import Result
from pdedsl.solve.steady.checks import require_well_posed
from pdedsl.solve.steady.classical import solve_steady
from pdedsl.solve.steady.finish import ACCEPTED, Answer, finish

if TYPE_CHECKING:
    from pdedsl.learn.store import Model

Propose = Callable[[SteadyProblem], np.ndarray]


def predict(
    model: Model,
    stream: Stream,
    *,
    output: OptionalPath,
    report: OptionalPath,
    tol: float | None,
    device: str,
    refine: bool,
) -> Result:
    """Without `tol` the solve is classical: running the network and estimating its error takes longer than that."""
    require(tol is None or tol >= 1e-12, f"--tol is a relative error of 1e-12 or more, not {tol}")
    family, tol = as_trained(model.family, stream.head), tol if refine else np.inf
    if tol is None:
        note = f"solved classically, which is faster and exact; `--tol {ACCEPTED:g}` asks for the network's answer"
        return _solved(family, stream, None, ACCEPTED, output, report, (note,))
    return _solved(family, stream, _proposer(model, device), tol, output, report)


def evaluate(model: Model, stream: Stream, *, device: str) -> SteadyScores:
    family, propose = as_trained(model.family, stream.head), _proposer(model, device)
    say(*SteadyProblem.of(family, stream.head).data.notes)

    def work(data: Observations) -> SteadyScores:
        problem = checked_problem(family, data)
        return SteadyScores.of(problem, propose(problem))

    return SteadyScores.joined(each_part(stream, parts_for(stream), work, "scoring"))


def solve(family: Family, stream: Stream, *, output: OptionalPath, report: OptionalPath) -> Result:
    """What `fit` does with a family that has no unknowns."""
    return _solved(family, stream, None, ACCEPTED, output, report)


def checked_problem(family: Family, data: Observations) -> SteadyProblem:
    problem = SteadyProblem.of(family, data)
    require_well_posed(problem.equations, problem.inputs, data.signals)
    return problem


def _proposer(model: Model, device: str) -> Propose:
    from pdedsl.learn.steady.model import SteadyModel

    network = SteadyModel.load(model, device)
    return lambda problem: network.solve(problem.equations, problem.inputs, problem.data.signals)


def _solved(
    family: Family,
    stream: Stream,
    propose: Propose | None,
    tol: float,
    output: OptionalPath,
    report: OptionalPath,
    notes: tuple[str, ...] = (),
) -> Result:
    def answer(data: Observations) -> tuple[SteadyProblem, Answer]:
        problem = checked_problem(family, data)
        return problem, finish(problem.equations, problem.inputs, data.signals, propose and propose(problem), tol)

    say(*SteadyProblem.of(family, stream.head).data.notes, *notes)
    result = answer_in_parts(stream, lambda data: steady_result(*answer(data), notes), stream.values_per_signal, output)
    if report is not None:
        _write_report(report, result, *answer(stream.read(range(min(stream.signals, SIGNALS_IN_A_REPORT)))))
    return result


def _write_report(path: str | os.PathLike[str], result: Result, problem: SteadyProblem, answer: Answer) -> None:
    from pdedsl.report.steady import steady_figure

    equations, inputs = problem.equations, problem.inputs
    exact = solve_steady(equations, inputs, problem.data.signals, 1e-11).u
    figures = {f"Signal {k}": steady_figure(equations, inputs, answer.u, exact, k) for k in range(len(exact))}
    write_result_page(path, result, problem.family, figures)
