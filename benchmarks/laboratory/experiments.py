"""For each recipe: its coefficients, where and when each run is sampled, and its noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from exact.dice import Dice

from laboratory import closed_forms


@dataclass(frozen=True)
class Recipe:
    """`ranges` are drawn log-uniformly if they keep their sign. `runs` map each heading to its values."""

    quantity: str
    ranges: dict
    runs: list
    function: Callable | None = None


def heat_flux(dice):
    """A smooth pulse, as when a flame passes."""
    height, middle, width = dice.uniform(50, 150), dice.uniform(20, 35), dice.uniform(6, 12)
    return {"q": lambda t: height * np.exp(-(((t - middle) / width) ** 2))}


RECIPES = {
    "sorption": Recipe("M [mg]", {"D": (0.3, 3), "M_inf": (1, 5)}, [{"t [s]": np.arange(0, 3601, 30.0)}]),
    "finite_bath": Recipe("b [mg/L]", {"D": (1e-4, 5e-4), "K": (0.3, 1.5)}, [{"t [s]": np.geomspace(30, 14400, 25)}]),
    "frap": Recipe("I", {"D": (1, 4), "kon": (0.1, 0.4), "koff": (0.15, 0.4)}, [{"t [s]": np.arange(1, 601) / 20}]),
    "voltammetry": Recipe(
        "i [uA]",
        {"D": (3e-6, 2e-5), "k0": (1e-3, 1e-2), "E0": (-0.05, 0.05), "alpha": (0.35, 0.65)},
        [{"t [s]": np.arange(1, 241) * 0.005 / v, "v [V/s]": v} for v in (0.02, 0.1, 0.5)],
    ),
    "gitt": Recipe("V [V]", {"D": (1e-3, 1e-2), "Rs": (5, 20)}, [{"t [s]": np.arange(5, 2400, 10.0)}]),
    "laser_flash": Recipe(
        "V [V]",
        {"a": (5, 20), "Bi": (0.05, 0.3), "gain": (1, 5), "offset": (-1, 1)},
        [{"t [s]": np.arange(-50, 501) / 1000}],
    ),
    "pumping_test": Recipe(
        "s [m]",
        {"T": (300, 2000), "S": (5e-4, 3e-3), "c": (100, 500)},
        [{"t [d]": np.geomspace(1e-3, 1, 30), "r [m]": r} for r in (30, 90)],
    ),
    "two_site_column": Recipe(
        "outflow",
        {"dispersivity": (0.2, 0.8), "K": (1, 2.5), "k": (0.2, 1), "f": (0.3, 0.6)},
        [{"t [h]": np.arange(1, 61) * 2 / v, "v [cm/h]": v} for v in (2, 6, 20)],
    ),
    "diffusion_couple": Recipe(
        "c",
        {"D0": (1e-5, 5e-5), "Q": (190, 210)},
        [
            {"x [um]": np.linspace(-300, 300, 61), "t [s]": t, "Temp [K]": kelvin}
            for t, kelvin in ((360000, 1100), (72000, 1200), (18000, 1300))
        ],
    ),
    "inverse_heat": Recipe("T [degC]", {}, [{"t [s]": np.arange(121) / 2, "x [mm]": 2}], heat_flux),
}


def arguments(run):
    """By name. The one thermocouple's place is part of its closed form."""
    return {heading.split()[0]: values for heading, values in run.items() if heading != "x [mm]"}


def draw(name, seed):
    """The truth, and a table for each run with white noise of 0.5 to 2% of its spread."""
    recipe, dice = RECIPES[name], Dice([list(RECIPES).index(name), seed])
    truth = {key: (dice.log if low > 0 else dice.uniform)(low, high) for key, (low, high) in recipe.ranges.items()}
    truth |= recipe.function(dice) if recipe.function else {}
    level, tables = dice.log(0.005, 0.02), []
    for run in recipe.runs:
        clean = getattr(closed_forms, name)(**arguments(run), **truth)
        tables.append(pd.DataFrame(run | {recipe.quantity: dice.rng.normal(clean, level * clean.std())}))
    # Observation wells watch one test, so they are one signal.
    return truth, [pd.concat(tables)] if "r [m]" in recipe.runs[0] else tables
