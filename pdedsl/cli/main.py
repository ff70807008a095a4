"""The `pdedsl` command. Each subcommand calls the Python function of the same name."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import pdedsl
from pdedsl.cli import options as o
from pdedsl.cli.running import emit, key_values, numbers, run, with_reading

app = typer.Typer(
    help="Write a PDE family as text; get its coefficients, intervals and a forecast.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def check(family: o.Family, json: o.Json = False) -> None:
    """Validate a family, and show how its text was understood."""
    emit(pdedsl.check(family), json)


@app.command()
def families(json: o.Json = False) -> None:
    """List the catalogue. Any command takes these names in place of a file."""
    found = pdedsl.families()
    emit({"families": found} if json else list(found.items()), json)


@app.command()
def show(
    family: o.Family, part: Annotated[str, typer.Argument(help="residual, heads or solver")], json: o.Json = False
) -> None:
    """Print generated code, which runs without pdedsl."""
    source = pdedsl.show(family, part)
    emit({"source": source} if json else source, json)


@app.command()
@with_reading
def simulate(
    family: o.Family,
    output: Annotated[str, typer.Option("-o", "--output", help="A .npz, .nc, .mat, .csv or .tsv file.")],
    n: Annotated[int | None, typer.Option("-n", help="How many signals.  [default: 1]")] = None,
    set: Annotated[list[str] | None, typer.Option("--set", help="Fix an unknown, as in a=1.5. Repeatable.")] = None,
    noise: o.Noise = 0.0,
    seed: o.Seed = 0,
    initial: Annotated[str | None, typer.Option(help="Data whose first frame is the start.")] = None,
    until: o.Until = None,
    scheme: o.Scheme = None,
    tol: o.Tolerance = None,
    device: o.Device = "auto",
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Make data from a family."""
    settings = key_values("--set", set)
    data = pdedsl.simulate(
        family,
        output,
        n=n,
        set=settings,
        noise=noise,
        seed=seed,
        initial=initial,
        until=until,
        scheme=scheme,
        tol=tol,
        device=device,
        **reading,
    )
    statuses = data["signal_status"].values.tolist()
    if "ok" not in statuses:
        raise pdedsl.PdedslError("every signal blew up, so nothing was written")
    sizes = {name: size for name, size in data.sizes.items() if "_" not in str(name)}
    record = {"output": output, "sizes": sizes, **data.attrs, "signals": [{"status": s} for s in statuses if json]}
    emit(record if json else f"wrote {output}: {', '.join(f'{size:,} {name}' for name, size in sizes.items())}", json)


@app.command()
@with_reading
def train(
    family: o.Family,
    data: o.OptionalData = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", help="The model's folder.  [default: FAMILY.model]")
    ] = None,
    context: o.Context = 0.2,
    seed: o.Seed = 0,
    method: Annotated[
        str, typer.Option(help="default, paper, no-pde, pde-rhs, di. Steady: galerkin, least-squares, soft.")
    ] = "default",
    n: o.TrainingSignals = None,
    noise: o.Noise = 0.0,
    epochs: o.Epochs = None,
    minutes: o.Minutes = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint of an interrupted run.")] = False,
    supervised: Annotated[
        bool, typer.Option("--supervised", help="Steady families: learn from the data's solutions.")
    ] = False,
    network: o.Network = None,
    device: o.Device = "auto",
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Train without labels, and score on unseen signals."""
    output = output or f"{Path(family).stem if os.path.exists(family) or '=' not in family else 'family'}.model"
    model = pdedsl.train(
        family,
        data,
        output,
        context=context,
        seed=seed,
        method=method,
        n=n,
        noise=noise,
        epochs=epochs,
        minutes=minutes,
        resume=resume,
        device=device,
        supervised=supervised,
        network=key_values("--network", network),
        **reading,
    )
    picture = os.path.join(output, "summary.png")
    places = {"model": output} | ({"picture": picture} if os.path.exists(picture) else {})
    emit({"method": model.method, **places, **model.scores} if json else [*model.rows(), *places.items()], json)


@app.command()
@with_reading
def predict(
    model: o.Model,
    data: o.Data,
    until: o.Until = None,
    output: o.Forecast = None,
    report: o.Report = None,
    refine: o.Refine = True,
    sensor_offsets: o.SensorOffsets = False,
    scheme: o.Scheme = None,
    tol: o.Tolerance = None,
    device: o.Device = "auto",
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Coefficients and a forecast, with all of DATA as the context."""
    result = pdedsl.predict(
        model,
        data,
        until=until,
        output=output,
        report=report,
        refine=refine,
        sensor_offsets=sensor_offsets,
        scheme=scheme,
        tol=tol,
        device=device,
        **reading,
    )
    emit(result, json, usable=result.usable)


@app.command()
@with_reading
def evaluate(
    model: o.Model,
    data: o.Data,
    context: Annotated[
        float | None, typer.Option(help="The share of frames that the model sees.  [default: as in training]")
    ] = None,
    refine: o.Refine = True,
    device: o.Device = "auto",
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Cut whole signals at the context, and score forecast and coefficients."""
    emit(pdedsl.evaluate(model, data, context=context, refine=refine, device=device, **reading), json)


@app.command()
@with_reading
def fit(
    family: Annotated[list[str], typer.Argument(help="One family, or several to rank on held-out frames.")],
    data: o.Data,
    until: o.Until = None,
    output: o.Forecast = None,
    report: o.Report = None,
    sensor_offsets: o.SensorOffsets = False,
    scheme: o.Scheme = None,
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Coefficients, intervals and a forecast, with no training."""
    result = pdedsl.fit(
        family, data, until=until, output=output, report=report, sensor_offsets=sensor_offsets, scheme=scheme, **reading
    )
    emit(result, json, usable=result.usable)


@app.command()
@with_reading
def compare(
    family: o.Family,
    data: o.OptionalData = None,
    methods: Annotated[list[str] | None, typer.Option(help="With commas between them.  [default: all]")] = None,
    report: o.Report = None,
    context: o.Context = 0.2,
    n: o.TrainingSignals = None,
    noise: o.Noise = 0.0,
    epochs: o.Epochs = None,
    minutes: o.Minutes = None,
    sweep_size: Annotated[str | None, typer.Option(help="Training-set sizes, as in 100,1000.")] = None,
    sweep_context: Annotated[str | None, typer.Option(help="Context ratios, as in 0.05,0.2.")] = None,
    sweep_noise: Annotated[str | None, typer.Option(help="Noise levels, as in 0.01,0.05.")] = None,
    network: o.Network = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Train several methods on equal budgets, and tabulate their scores."""
    sweeps = {"size": sweep_size, "context": sweep_context, "noise": sweep_noise}
    comparison = pdedsl.compare(
        family,
        data,
        methods=[name for entry in methods or () for name in entry.replace(",", " ").split()] or None,
        report=report,
        context=context,
        n=n,
        noise=noise,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        device=device,
        sweeps={name: numbers(f"--sweep-{name}", text) for name, text in sweeps.items() if text},
        network=key_values("--network", network),
        **reading,
    )
    emit(comparison, json)


@app.command()
@with_reading
def plot(
    data: o.Data,
    output: Annotated[
        str | None, typer.Option("-o", "--output", help="A .png, .pdf or .svg, or a .gif to animate.")
    ] = None,
    family: Annotated[str | None, typer.Option(help="The family that names the fields and axes.")] = None,
    signal: Annotated[int, typer.Option(help="Which signal.")] = 0,
    json: o.Json = False,
    **reading: Any,
) -> None:
    """Draw data or a forecast: space against time, profiles, or an animation."""
    output = output or f"{Path(data).stem}.png"
    pdedsl.plot(data, output, family=family, signal=signal, **reading)
    emit({"output": output} if json else f"wrote {output}", json)


def main() -> None:
    run(app)
