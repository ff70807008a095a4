"""`fit`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pdedsl.api.inputs import (
    aligned,
    placing,
    read_for,
    read_options,
    refuse_options,
    refuse_std,
    require,
    say,
    stream_for,
    with_settings,
)
from pdedsl.api.outputs import OptionalPath, check_outputs, default_until, write_forecast, write_report
from pdedsl.data.observations import Observations
from pdedsl.data.read import Source
from pdedsl.estimate.model.experiment import Experiment
from pdedsl.estimate.model.heads import choose_knots
from pdedsl.estimate.model.steady_problem import SteadyProblem
from pdedsl.language.family import Family
from pdedsl.language.load import FamilyLike, load_family
from pdedsl.progress import bar
from pdedsl.report.tables import write_table
from pdedsl.results.fits import fit_experiment
from pdedsl.results.horizon import Horizon
from pdedsl.results.ranking import Ranking, held_out_error
from pdedsl.results.saved import save_fit
from pdedsl.results.values import Result


def fit(
    family: FamilyLike | Sequence[FamilyLike],
    data: Source,
    *,
    until: float | None = None,
    output: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    sensor_offsets: bool = False,
    scheme: str | None = None,
    set: Mapping[str, float] | None = None,
    guess: Mapping[str, float] | None = None,
    save: OptionalPath = None,
    table: OptionalPath = None,
    **reading: Any,
) -> Result:
    """Coefficients with 95% intervals, a diagnosis and a forecast, with no training.

    With several families, the result is that of the one that forecasts held-out frames best, and holds the ranking.
    `data` may be a list, and a file's name may hold names in braces. `reading` takes map, axes, time_unit, sheet, rows,
    std, gap, dates and decimal.
    """
    sources = list(family) if isinstance(family, Sequence) and not isinstance(family, str) else [family]
    require(bool(sources), "fit needs a family")
    check_outputs(output, report, [*sources, data], save, table)
    loaded = [with_settings(load_family(source), set, guess) for source in sources]
    reading |= placing(loaded[0], set)
    require(
        len(loaded) == 1 or not any(entry.steady for entry in loaded),
        "ranking on held-out frames needs time-dependent families",
    )
    if loaded[0].steady:
        refuse_options("a steady family", until=until, sensor_offsets=sensor_offsets, scheme=scheme)
    if loaded[0].steady and not loaded[0].unknowns:
        from pdedsl.api import steady

        refuse_std("a steady family with no unknowns", loaded[0].field_names, read_options(data, reading))
        refuse_options("a steady family with no unknowns", save=save, table=table)
        return steady.solve(loaded[0], stream_for(loaded[0], data, reading), output=output, report=report)
    prepare = _on_steady_grid if loaded[0].steady else aligned
    candidates = [prepare(entry, read_for(entry, data, reading)) for entry in loaded]
    ranking = None
    if len(candidates) > 1:
        with bar("ranking on held-out frames", len(candidates)) as advance:
            errors = []
            for completed, observations in candidates:
                errors.append(held_out_error(Experiment(completed, observations, {}, {}, sensor_offsets, scheme)))
                advance(1)
        ranking = Ranking.of([entry for entry, _ in candidates], errors)
    completed, observations = candidates[ranking.order[0] if ranking else 0]
    experiment = Experiment(completed, observations, choose_knots(completed, observations), {}, sensor_offsets, scheme)
    if completed.steady:
        horizon = Horizon.of_steady(SteadyProblem.of(completed, observations))
    else:
        until = default_until(completed, observations.times) if until is None else until
        horizon = Horizon.of(completed, observations, until)
    with bar("fitting", len(experiment)) as advance:
        result = fit_experiment(experiment, horizon, progress=advance).labelled(observations.labels)
    result = replace(result, ranking=ranking.entries if ranking else ())
    write_forecast(result, output)
    if table is not None:
        write_table(result, table)
    if save is not None:
        save_fit(result, save)
    if report is not None:
        write_report(report, result, completed, observations)
    return result


def _on_steady_grid(family: Family, data: Observations) -> tuple[Family, Observations]:
    names = ", ".join(unknown.name for unknown in family.unknowns)
    require(bool(data.values), f"the data hold no {' or '.join(family.field_names)}, so {names} cannot be fitted")
    problem = SteadyProblem.of(family, data)
    say(*problem.data.notes)
    return problem.with_positive_conductivities(), problem.data
