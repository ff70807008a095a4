"""The recipes beside SciPy, ttim and PyBOP. The peers begin 5% from the truth, and give no intervals."""

import contextlib
import io
import os

import numpy as np
from laboratory import RECIPES, draw, method_of_lines
from laboratory.closed_forms import open_circuit
from laboratory.experiments import arguments
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares

import pdedsl
from timing import seconds, show

SEEDS, OFF, KNOTS = (1, 2, 3), 1.05, np.linspace(0, 60, 16)


def with_scipy(name, truth, tables):
    """An unknown function is a spline through 16 values."""
    model, quantity = getattr(method_of_lines, name), RECIPES[name].quantity
    runs = [
        arguments({key: column.values if column.nunique() > 1 else column.iloc[0] for key, column in table.items()})
        for table in (table.drop(columns=quantity) for table in tables)
    ]
    has_function = RECIPES[name].function is not None
    true = truth["q"](KNOTS) if has_function else np.array(list(truth.values()))
    size = np.full(len(true), true.max()) if has_function else abs(true)

    def coefficients(p):
        return (
            {"q": CubicSpline(KNOTS, (p - 10) * size)}
            if has_function
            else dict(zip(truth, (p - 10) * size, strict=True))
        )

    def misfit(p):
        pairs = zip(runs, tables, strict=True)
        return np.concatenate([(model(**r, **coefficients(p)) - t[quantity]) / t[quantity].std() for r, t in pairs])

    # Counted from 10, so that every difference is over 0.1% of a value's size.
    return coefficients(least_squares(misfit, 10 + OFF * true / size, diff_step=1e-4, x_scale="jac", ftol=1e-4).x)


def with_ttim(name, truth, tables):
    import ttim

    (table,) = tables
    model = ttim.ModelMaq(kaq=1000, z=[1, 0, -1], c=200, Saq=1e-3, Sll=0, topboundary="semi", tmin=1e-3, tmax=1.1)
    ttim.Well(model, rw=0.1, tsandQ=[(0, 800)])
    model.solve(silent=True)
    fit = ttim.Calibrate(model)
    with contextlib.redirect_stdout(io.StringIO()):
        for theirs, ours in (("kaq", "T"), ("Saq", "S"), ("c", "c")):
            fit.set_parameter(theirs, layers=0, initial=OFF * truth[ours])
        for r, well in table.groupby("r [m]"):
            fit.series(str(r), r, 0, 0, well["t [d]"].values, -well["s [m]"].values)
        fit.fit(printdot=False)
    return dict(zip("TSc", fit.parameters["optimal"], strict=True))


def with_pybop(name, truth, tables):
    os.environ["PYBAMM_DISABLE_TELEMETRY"] = "true"
    import pybamm
    import pybop

    (table,) = tables
    t, scale, resistance = (
        table["t [s]"].values,
        "Positive particle diffusion time scale [s]",
        "Series resistance [Ohm]",
    )
    values = {"Initial stoichiometry": 0.4, "Positive electrode OCP [V]": open_circuit}
    values |= {"Theoretical electrode capacity [A.h]": 5e-3, "Nominal cell capacity [A.h]": 5e-3}
    values |= {"Lower voltage cut-off [V]": 3, "Upper voltage cut-off [V]": 4.5, "Current function [A]": 1e-3}
    values |= {scale: 25 / (OFF * truth["D"]), resistance: OFF * truth["Rs"]}
    # Its clock starts at the first sample, so one is added for the pulse's beginning.
    t, voltage = np.append(0, t), np.append(open_circuit(0.4) - 1e-3 * truth["Rs"], table["V [V]"])
    data = pybop.Dataset({"Time [s]": t, "Current [A]": 1e-3 * (t < 600), "Voltage [V]": voltage})
    found = pybop.GITTPulseFit(pybamm.ParameterValues(values))(data).best_inputs
    return {"D": 25 / float(found[scale]), "Rs": float(found[resistance])}


def beside(name, label, peer):
    problems, found = [draw(name, seed) for seed in SEEDS], {}

    def ours():
        found["pdedsl"] = [pdedsl.fit(name, tables).signals[0].coefficients for _, tables in problems]

    def theirs():
        found[label] = [peer(name, *problem) for problem in problems]

    show(name, seconds(ours, 1) / len(SEEDS), label, seconds(theirs, 1) / len(SEEDS))
    apart = [
        np.max(abs((other[key](*own.at) if callable(other[key]) else other[key]) - own.value) / np.ptp(own.interval, 0))
        for fitted, other in zip(found["pdedsl"], found[label], strict=True)
        for key, own in fitted.items()
    ]
    print(f"  its values lie up to {max(apart):.2g} widths of our intervals from ours", flush=True)


if __name__ == "__main__":
    for recipe in RECIPES:
        beside(recipe, "SciPy", with_scipy)
    beside("pumping_test", "ttim", with_ttim)
    beside("gitt", "PyBOP", with_pybop)
