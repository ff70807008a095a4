"""The `pdedsl` command. Each subcommand calls the Python function of the same name."""

import os
from pathlib import Path
from typing import Any

import click
from click import argument, option

import pdedsl
from pdedsl.cli import options as o
from pdedsl.cli.running import emit, run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
def app() -> None:
    """Write a PDE family as text; get its coefficients, intervals and a forecast.

    FAMILY is a .pde file, a name from `pdedsl families`, or the text itself. DATA is a file whose extension sets the
    format. MODEL is a folder that `pdedsl train` wrote.
    """


@app.command()
@argument("family")
@o.json
def check(family: str, json: bool) -> None:
    """Validate a family, and show how its text was understood."""
    emit(pdedsl.check(family), json)


@app.command()
@o.json
def families(json: bool) -> None:
    """List the catalogue. Any command takes these names in place of a file."""
    found = pdedsl.families()
    emit({"families": found} if json else list(found.items()), json)


@app.command()
@argument("family")
@argument("part", metavar="residual|heads|solver")
@o.json
def show(family: str, part: str, json: bool) -> None:
    """Print generated code, which runs without pdedsl."""
    source = pdedsl.show(family, part)
    emit({"source": source} if json else source, json)


@app.command()
@argument("family")
@option("-o", "--output", required=True, help="A .npz, .nc, .mat, .csv or .tsv file.")
@option("-n", type=int, help="How many signals.  [default: 1]")
@option("--set", multiple=True, callback=o.key_values, help="Fix an unknown, as in a=1.5. Repeatable.")
@option("--from", "from_", help="A fit that --save wrote: its coefficients, with their uncertainty as a band.")
@option("--initial", help="Data whose first frame is the start.")
@o.together(o.noise, o.seed, o.until, o.scheme, o.tolerance, o.device, o.reading)
def simulate(output: str, json: bool, **options: Any) -> None:
    """Make data from a family."""
    data = pdedsl.simulate(output=output, **options)
    statuses = data["signal_status"].values.tolist()
    if not {"ok", "out_of_range"} & set(statuses):
        raise pdedsl.PdedslError(f"no signal was solved ({', '.join(sorted(set(statuses)))}), so nothing was written")
    sizes = {name: size for name, size in data.sizes.items() if "_" not in str(name)}
    record = {"output": output, "sizes": sizes, **data.attrs, "signals": [{"status": s} for s in statuses if json]}
    emit(record if json else f"wrote {output}: {', '.join(f'{size:,} {name}' for name, size in sizes.items())}", json)


@app.command()
@argument("family")
@option("-o", "--output", help="The model's folder.  [default: FAMILY.model]")
@option(
    "--method", default="default", help="default, paper, no-pde, pde-rhs, di. Steady: galerkin, least-squares, soft."
)
@option("--resume", is_flag=True, help="Go on from the checkpoint of an interrupted run.")
@option("--supervised", is_flag=True, help="Steady families: learn from the data's solutions.")
@o.together(o.training, o.reading)
def train(family: str, output: str | None, json: bool, **options: Any) -> None:
    """Train without labels, and score on unseen signals."""
    output = output or f"{Path(family).stem if os.path.exists(family) or '=' not in family else 'family'}.model"
    model, picture = pdedsl.train(family, output=output, **options), os.path.join(output, "summary.png")
    places = {"model": output} | ({"picture": picture} if os.path.exists(picture) else {})
    emit({"method": model.method, **places, **model.scores} if json else [*model.rows(), *places.items()], json)


@app.command()
@argument("model")
@argument("data", nargs=-1, required=True, callback=o.files)
@o.together(o.settings, o.forecasting, o.refine, o.tolerance, o.device, o.reading)
def predict(json: bool, **options: Any) -> None:
    """Coefficients and a forecast, with all of DATA as the context."""
    result = pdedsl.predict(**options)
    emit(result, json, usable=result.usable)


@app.command()
@argument("model")
@argument("data", nargs=-1, required=True, callback=o.files)
@option("--context", type=float, help="The share of frames that the model sees.  [default: as in training]")
@o.together(o.settings, o.refine, o.device, o.reading)
def evaluate(json: bool, **options: Any) -> None:
    """Cut whole signals at the context, and score forecast and coefficients."""
    emit(pdedsl.evaluate(**options), json)


@app.command()
@argument("names", nargs=-1, required=True, metavar="FAMILY... DATA...")
@option("--guess", multiple=True, callback=o.key_values, help="Where the search begins, as in D=1e-9. Never needed.")
@option("--save", help="Write the fit to a .json file, for `simulate --from`.")
@o.together(o.settings, o.forecasting, o.reading)
def fit(names: tuple[str, ...], json: bool, **options: Any) -> None:
    """Coefficients, intervals and a forecast, with no training.

    Each file of DATA is a signal. A name in braces, as in 'well_{r}.txt', matches part of the files' names and becomes
    a column. Several families are ranked on held-out frames.
    """
    from pdedsl.data.read import SUFFIXES

    if len(names) < 2:
        raise click.UsageError("Missing argument 'DATA'.")
    # The first is a family and the last is data, whatever they look like, so that a mistake gets its own message.
    data = [name for name in names[1:-1] if Path(name).suffix.lower() in SUFFIXES] + [names[-1]]
    result = pdedsl.fit([names[0], *(name for name in names[1:-1] if name not in data)], data, **options)
    emit(result, json, usable=result.usable)


@app.command()
@argument("family")
@option("--methods", multiple=True, help="With commas between them.  [default: all]")
@option("--sweep-size", callback=o.numbers, help="Training-set sizes, as in 100,1000.")
@option("--sweep-context", callback=o.numbers, help="Context ratios, as in 0.05,0.2.")
@option("--sweep-noise", callback=o.numbers, help="Noise levels, as in 0.01,0.05.")
@o.together(o.report, o.training, o.reading)
def compare(methods: tuple[str, ...], json: bool, **options: Any) -> None:
    """Train several methods on equal budgets, and tabulate their scores."""
    sweeps = {name: values for name in ("size", "context", "noise") if (values := options.pop(f"sweep_{name}"))}
    names = [name for entry in methods for name in entry.replace(",", " ").split()]
    emit(pdedsl.compare(methods=names or None, sweeps=sweeps, **options), json)


@app.command()
@argument("data")
@option("-o", "--output", help="A .png, .pdf or .svg, or a .gif to animate.")
@option("--family", help="The family that names the fields and axes.")
@option("--signal", default="0", help="Which signal, by number or label.")
@o.reading
def plot(data: str, output: str | None, json: bool, **options: Any) -> None:
    """Draw data or a forecast: space against time, profiles, or an animation."""
    output = output or f"{Path(data).stem}.png"
    pdedsl.plot(data, output, **options)
    emit({"output": output} if json else f"wrote {output}", json)


def main() -> None:
    run(app)
