"""`predict` and `evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pdedsl.api.inputs import (
    aligned_stream,
    as_trained,
    placing,
    read_options,
    refuse_gpu,
    refuse_options,
    refuse_std,
    require,
    stream_for,
)
from pdedsl.api.outputs import OptionalPath, check_outputs, default_until, write_report
from pdedsl.api.parts import answer_in_parts, each_part, parts_for
from pdedsl.data.observations import Observations
from pdedsl.data.read import Source
from pdedsl.language.family import Family
from pdedsl.language.units.spelling import conversion
from pdedsl.learn.store import Model, ModelLike, load_model
from pdedsl.report.tables import write_table
from pdedsl.results.horizon import Horizon
from pdedsl.results.scores import FEWEST_FRAMES, Scores, context_frames, cut_context, score
from pdedsl.results.values import Result
from pdedsl.solve.backends.devices import check_device

if TYPE_CHECKING:
    from pdedsl.results.solutions import SteadyScores


def predict(
    model: ModelLike,
    data: Source,
    *,
    until: float | None = None,
    output: OptionalPath = None,
    report: OptionalPath = None,
    table: OptionalPath = None,
    set: Mapping[str, float] | None = None,
    refine: bool = True,
    sensor_offsets: bool = False,
    scheme: str | None = None,
    tol: float | None = None,
    device: str = "auto",
    **reading: Any,
) -> Result:
    """Takes all of `data` as the context, and gives coefficients with 95% intervals and a forecast.

    `refine=False` gives the network's own answer, far sooner, with no intervals and the status `unchecked`.
    """
    check_outputs(output, report, [model, data], table=table)
    loaded = load_model(model)
    reading |= _as_inputs(loaded.family, set)
    if loaded.family.steady:
        refuse_options("a steady model", until=until, sensor_offsets=sensor_offsets, scheme=scheme, table=table)
        refuse_std("a steady model", loaded.family.field_names, read_options(data, reading))
        if not refine:
            refuse_options("the network's own answer, which --no-refine asks for", tol=tol)
        elif tol is None:
            refuse_gpu("the classical solve", device)
    else:
        refuse_options("a time-dependent model", tol=tol)
        _refuse_for_method(loaded.method, refine, device, sensor_offsets, scheme)
    check_device(device)
    stream = stream_for(loaded.family, data, reading)
    if loaded.family.steady:
        from pdedsl.api import steady

        return steady.predict(loaded, stream, output=output, report=report, tol=tol, refine=refine, device=device)
    unit = stream.head.units.get("t")
    family, stream = aligned_stream(as_trained(loaded.family, stream.head), stream)
    if until is not None and unit and (factors := conversion(unit, family.units.get("t", unit))):
        until *= factors[0]
    head, frames = stream.head, len(stream.head.times)
    require(
        frames >= FEWEST_FRAMES or bool(family.starts),
        f"too few frames: the data have {frames}, and a context takes {FEWEST_FRAMES}",
    )
    shared = [unknown.name for unknown in family.unknowns if unknown.shared]
    horizon = Horizon.of(family, head, default_until(family, head.times, shared) if until is None else until)
    apply = _applier(loaded, family, stream.sample(), refine, device, sensor_offsets, scheme)
    size = len(family.fields) * len(horizon.times) * len(horizon.points)
    result = answer_in_parts(stream, lambda part: apply(part, horizon), size, output)
    if table is not None:
        write_table(result, table)
    if report is not None:
        first = stream.read(parts_for(stream, size)[0])
        shown = result if first.signals == stream.signals else apply(first, horizon)
        write_report(report, replace(result, make_forecast=shown.make_forecast, fits=shown.fits), family, first)
    return result


def evaluate(
    model: ModelLike,
    data: Source,
    *,
    context: float | None = None,
    set: Mapping[str, float] | None = None,
    refine: bool = True,
    device: str = "auto",
    **reading: Any,
) -> Scores | SteadyScores:
    """Cuts whole signals at the context (by default as in training) and scores the forecast and the coefficients."""
    loaded = load_model(model)
    reading |= _as_inputs(loaded.family, set)
    if loaded.family.steady:
        refuse_options("a steady model", context=context, no_refine=not refine)
        refuse_std("a steady model", loaded.family.field_names, read_options(data, reading))
    else:
        _refuse_for_method(loaded.method, refine, device)
    check_device(device)
    stream = stream_for(loaded.family, data, reading)
    if loaded.family.steady:
        from pdedsl.api import steady

        return steady.evaluate(loaded, stream, device=device)
    family, stream = aligned_stream(as_trained(loaded.family, stream.head), stream)
    frames = context_frames(len(stream.head.times), loaded.settings["context"] if context is None else context)
    apply = _applier(loaded, family, cut_context(family, stream.sample(), frames), refine, device)

    def work(part: Observations) -> Scores:
        return score(family, apply(cut_context(family, part, frames), Horizon.covering(part)), part, frames)

    parts = parts_for(stream, 2 * stream.values_per_signal, frames / len(stream.head.times))
    return Scores.joined(each_part(stream, parts, work, "scoring"))


def score_model(
    model: Model, family: Family, data: Observations, frames: int, device: str, reference: Observations
) -> Scores:
    """As `evaluate`, for a few signals, and against a `reference` that may be free of their noise."""
    context = cut_context(family, data, frames)
    result = _applier(model, family, context, True, device)(context, Horizon.covering(data))
    return score(family, result, reference, frames)


def _as_inputs(family: Family, settings: Mapping[str, float] | None) -> dict[str, Any]:
    """A model keeps the unknowns that it was trained with, so only the data can be added to."""
    fixed, known = (
        dict(family.source.context.fixed),
        {"t", *family.space_names, *(given.name for given in family.givens)},
    )
    for name, value in (settings or {}).items():
        takes = f"a model takes {', '.join(sorted(known))}"
        require(name in known or fixed.get(name) == value, f"--set {name}: {takes}; give the rest when you train")
    return placing(family, settings)


def _refuse_for_method(
    method: str, refine: bool, device: str, sensor_offsets: bool = False, scheme: str | None = None
) -> None:
    """Offsets are found by refinement, and a scheme needs an equation to solve."""
    if method != "default":
        case = f"a model of --method {method}, which is never refined"
        refuse_options(case, no_refine=not refine, sensor_offsets=sensor_offsets)
    elif not refine:
        refuse_options("the network's own answer, which --no-refine asks for", sensor_offsets=sensor_offsets)
    if method in ("no-pde", "pde-rhs"):
        refuse_options(f"a model of --method {method}, which solves no equation", scheme=scheme)
    if method == "di":
        refuse_gpu("a model of --method di", device)


def _applier(
    model: Model,
    family: Family,
    sample: Observations,
    refine: bool,
    device: str,
    sensor_offsets: bool = False,
    scheme: str | None = None,
) -> Callable[[Observations, Horizon], Result]:
    """Shared functions are tabulated over what `sample` visits."""
    if model.method != "default":
        from pdedsl.learn.published.inference import Published

        return Published(model, family, device, scheme).predict
    from pdedsl.learn.trained import Trained

    trained = Trained(model, family, sample, device, sensor_offsets, scheme)
    return trained.refined if refine else trained.unrefined
