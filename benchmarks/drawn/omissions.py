"""Physics that the data hold and the text lacks. Sizes are for a rod, a record and a field of size 1."""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

# Each kind's range of sizes, and the families in which no stated term could stand in for it exactly.
OMISSIONS = {
    "small": {
        "variation": (0.05, 0.05, ("heat", "decay", "inlet", "robin")),  # D strays this far from its mean.
        "loss": (0.02, 0.05, ("heat", "inlet", "robin")),  # The share that is lost over the record.
        "misplacement": (0.005, 0.005, ("heat", "decay", "inlet", "robin")),  # The deviation of a sensor's place.
    },
    "omitted": {
        "loss": (0.15, 0.5, ("heat", "inlet", "robin")),
        "source": (0.1, 0.3, ("heat", "decay", "inlet", "robin")),  # What it adds over the record, at its peak.
        "drift": (0.04, 0.15, ("heat", "decay", "robin")),  # The distance that it carries over the record.
    },
    "leading": {
        "growth": (4, 12, ("heat", "inlet")),  # The rate of a logistic reaction.
        "source": (4, 15, ("heat", "inlet")),
        "drift": (0.5, 1.5, ("heat", "decay")),
    },
}
LEADING_MISFIT = 0.3  # Of the spread. `misfit` starts at about a fifth, so this leaves no case in doubt.


def plant(dice, kind, size, rod):
    """The solver of what really happens, where `rod` is what the text says."""
    sign, waves, centre = dice.sign(), dice.pick(1, 2), dice.uniform(0.2, 0.8)
    if kind == "misplacement":
        return lambda times, places: rod(times, np.clip(dice.rng.normal(places, size), 0, 1))
    if kind == "drift":
        return replace(rod, velocity=rod.velocity + sign * size)
    if kind == "variation":
        return replace(
            rod, diffusivity=lambda x, u: rod.diffusivity(x, u) * (1 + sign * size * np.cos(waves * np.pi * x))
        )
    term = {
        "loss": lambda x, u: -u,
        "source": lambda x, u: np.exp(-(((x - centre) / 0.2) ** 2)),
        "growth": lambda x, u: np.abs(u) * (1 - u / 4),
    }[kind]
    return replace(rod, reaction=lambda t, x, u: rod.reaction(t, x, u) + size * term(x, u))


def least_misfit(model, layout, clean):
    """The RMS residual of the text's best fit to clean data, as a share of their spread. A coarse grid will do."""
    truth, count = model.parameters, len(model.constants)

    def residuals(shifts):
        p = {name: truth[name] * np.exp(shift) for name, shift in zip(model.constants, shifts, strict=False)}
        if model.latents:
            p["start"] = shifts[count:]
        return (replace(model.solution(p), cells=20)(*layout) - clean).ravel() / clean.std()

    # Least squares scales its differences by the parameters, so the constants start away from zero.
    guess = np.concatenate([np.full(count, 0.1), *model.latents.values()])
    reach = np.where(np.arange(len(guess)) < count, 5, np.inf)
    best = least_squares(residuals, guess, bounds=(-reach, reach), diff_step=1e-3, ftol=1e-2, max_nfev=15)
    return np.sqrt(np.mean(best.fun**2))
