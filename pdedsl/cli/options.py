"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

Family = Annotated[str, Argument(help="A .pde file, a name from `pdedsl families`, or the text itself.")]
Model = Annotated[str, Argument(help="A folder that `pdedsl train` wrote.")]
Data = Annotated[str, Argument(help="A data file; its extension sets the format.")]
OptionalData = Annotated[str | None, Option("--data", help="Signals to train on.  [default: simulated]")]
Json = Annotated[bool, Option("--json", help="Put one JSON object on stdout.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Noise = Annotated[float, Option(help="Simulated noise, as a share of the data's standard deviation.")]
Until = Annotated[float | None, Option(help="The last time to solve for.")]
Scheme = Annotated[str | None, Option(help="ftcs, explicit, chebyshev, implicit, exponential or upwind.")]
Tolerance = Annotated[float | None, Option("--tol", help="The relative error that the solver aims at.")]
Context = Annotated[float, Option(help="The share of frames that the estimator sees.")]
TrainingSignals = Annotated[int | None, Option("-n", help="How many training signals.")]
Epochs = Annotated[int | None, Option(help="The most epochs.")]
Minutes = Annotated[float | None, Option(help="The most minutes for the network.")]
Network = Annotated[
    list[str] | None, Option(help="Published methods: alpha=0.5, estimator_width=1024, ... Repeatable.")
]
Device = Annotated[str, Option(help="Where networks and large solves run: auto, cpu or cuda.")]
Forecast = Annotated[str | None, Option("-o", "--output", help="Write the forecast and its intervals to this file.")]
Report = Annotated[str | None, Option(help="Write one HTML page.")]
Refine = Annotated[bool, Option(help="Refine the network's answer through the solver.")]
SensorOffsets = Annotated[bool, Option("--sensor-offsets", help="Fit one offset for each sensor.")]

READING = {
    "map": Annotated[list[str] | None, Option("--map", help="u=usol, T@3=sensor_0 or t=#2. Repeatable.")],
    "axes": Annotated[str | None, Option(help="The order of an array's axes, as in t,x.")],
    "time_unit": Annotated[str | None, Option(help="What dates become: s, min, h, d or yr.")],
    "sheet": Annotated[str | None, Option(help="The sheet of a workbook.")],
    "rows": Annotated[str | None, Option(help="The lines to read, as in 2-39.")],
    "std": Annotated[list[str] | None, Option(help="Standard deviations: a number, a column or lines. Repeatable.")],
    "dates": Annotated[str | None, Option(help="day-first or month-first.")],
    "decimal": Annotated[str | None, Option(help="point or comma.")],
}
