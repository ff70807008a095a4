"""Options that several commands take. Each reaches the Python function as the keyword of the same name."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from click import Context, Parameter, option

from pdedsl.errors import InputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda so_far, add: add(so_far), reversed(options), command)


def key_values(_: Context, parameter: Parameter, entries: tuple[str, ...]) -> dict[str, float]:
    values = {}
    for entry in (part for text in entries for part in text.split(",")):
        name, _sign, value = entry.partition("=")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            raise InputError(f"{parameter.opts[0]} {entry}: write a name and a number, as in a=1.5") from None
    return values


def files(_: Context, parameter: Parameter, names: tuple[str, ...]) -> str | list[str] | None:
    return list(names) if len(names) > 1 else next(iter(names), None)


def numbers(_: Context, parameter: Parameter, text: str | None) -> list[float]:
    try:
        return [float(part) for part in text.split(",")] if text else []
    except ValueError:
        raise InputError(f"{parameter.opts[0]} {text}: write numbers with commas between them") from None


json = option("--json", is_flag=True, help="Put one JSON object on stdout.")
seed = option("--seed", default=0, help="The same seed gives the same result.")
noise = option("--noise", default=0.0, help="Simulated noise, as a share of the data's standard deviation.")
until = option("--until", type=float, help="The last time to solve for.")
scheme = option("--scheme", help="ftcs, explicit, chebyshev, implicit, exponential or upwind.")
tolerance = option("--tol", type=float, help="The relative error that the solver aims at.")
device = option("--device", default="auto", help="Where networks and large solves run: auto, cpu or cuda.")
report = option("--report", help="Write a report as .html or .pdf, or its figure as .svg or .png.")
refine = option("--refine/--no-refine", default=True, help="Refine the network's answer through the solver.")
settings = option(
    "--set",
    multiple=True,
    callback=key_values,
    help="Fix an unknown, an input or a coordinate, as in S=2e-4. Repeatable.",
)

forecasting = together(
    until,
    option("-o", "--output", help="Write the forecast and its intervals to this file."),
    report,
    option("--table", help="Write the coefficients to a .csv or .tex file."),
    option("--sensor-offsets", is_flag=True, help="Fit one offset for each sensor."),
    scheme,
)
training = together(
    option("--data", multiple=True, callback=files, help="Signals to train on. Repeatable.  [default: simulated]"),
    settings,
    option("--context", default=0.2, help="The share of frames that the estimator sees, between 0 and 1."),
    option("-n", type=int, help="How many training signals."),
    noise,
    seed,
    option("--epochs", type=int, help="The most epochs."),
    option("--minutes", type=float, help="The most minutes for the network."),
    option("--network", multiple=True, callback=key_values, help="Published methods: alpha=0.5, ... Repeatable."),
    device,
)
reading = together(
    option("--map", multiple=True, help="u=usol, T@3=sensor_0 or t=#2. Repeatable."),
    option("--axes", help="The order of an array's axes, as in t,x."),
    option("--time-unit", help="What dates become: s, min, h, d or yr."),
    option("--sheet", help="The sheet of a workbook."),
    option("--rows", help="The lines to read, as in 2-39."),
    option(
        "--std", multiple=True, help="Standard deviations: a number, a share such as 4%, a column or lines. Repeatable."
    ),
    option("--gap", type=float, help="The number that stands for a missing value, such as -9999."),
    option("--dates", help="day-first or month-first."),
    option("--decimal", help="point or comma."),
    json,
)
