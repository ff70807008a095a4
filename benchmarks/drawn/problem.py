"""One problem from a seed: a family, a layout and a kind of noise, put into units."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from exact.dice import Dice, write

from drawn.bound import relative_bounds, unexplained, whitened_jacobian
from drawn.families import FAMILIES, Model
from drawn.instruments import INSTRUMENTS
from drawn.noise import NOISES, counts_per_unit
from drawn.omissions import LEADING_MISFIT, OMISSIONS, least_misfit, plant
from drawn.priors import STARTS
from drawn.sampling import Layout, draw_layout

PARTS = ("problems", "small", "leading", "omitted", "measured")
# The parts in which the text is right, and their families.
RIGHT = {"problems": FAMILIES, "measured": INSTRUMENTS}


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """`text`, `data`, `truth` and `bounds` are in the data's units; `model`, `layout` and `clean` have none."""

    part: str
    seed: int
    labels: dict
    text: str
    data: pd.DataFrame
    scales: tuple
    model: Model
    layout: Layout
    clean: np.ndarray
    whiten: Callable
    input_sigma: float | None

    def scale(self, unit):
        return float(np.prod(np.power(self.scales, unit)))

    @property
    def truth(self):
        return {name: value * self.scale(unit) for name, (value, unit) in self.model.constants.items()}

    def true_function(self, at):
        function = self.model.function
        return function.values(self.model.parameters, at / self.scale(function.argument_unit)) * self.scale(
            function.unit
        )

    def is_near_step(self, at):
        """Within two sample spacings: the mean one, or the one that holds the step if that is longer."""
        function, times = self.model.function, self.layout.times
        gaps, is_near = np.diff(times), np.zeros(len(at), bool)
        for step in function.steps:
            spacing = max(gaps.mean(), gaps[np.searchsorted(times, step) - 1])
            is_near |= np.abs(at / self.scale(function.argument_unit) - step) <= 2 * spacing
        return is_near

    @cached_property
    def jacobian(self):
        return whitened_jacobian(self.model, self.layout, self.whiten, self.input_sigma)

    @cached_property
    def bounds(self):
        """The Cramér-Rao bound of each constant. Where a term is omitted, it is the bound without that term."""
        if not self.truth:
            return {}
        return {name: share * self.truth[name] for name, share in relative_bounds(self.model, self.jacobian).items()}

    @cached_property
    def visibility(self):
        """By how many deviations the omission stands out of the best fit, linearised, under the true noise model."""
        difference = self.clean - self.model.solution(self.model.parameters)(*self.layout)
        return unexplained(self.jacobian, self.whiten(difference[..., None]))


def draw_labels(dice, part, seed):
    """Consecutive seeds take the families in turn, or the omissions and then the kinds of noise."""
    if part in RIGHT:
        name, family = list(RIGHT[part].items())[seed % len(RIGHT[part])]
        noises = [kind for kind, noise in NOISES.items() if family.starts or noise.frames == 1]
        noises = [kind for kind in noises if family.has_places or NOISES[kind].sensors == 1]
        if not family.positive:
            noises.remove("counts")
        return {"family": name, "noise": dice.pick(*noises), "start": dice.pick(*family.starts or ["steady"])}
    turn, index = divmod(seed, len(OMISSIONS[part]))
    kind, (_, _, hosts) = list(OMISSIONS[part].items())[index]
    noise = "white" if part == "small" else list(NOISES)[turn % len(NOISES)]
    start = dice.pick(*STARTS[:3] if part == "leading" else STARTS)  # `least_misfit` cannot resolve a rough process.
    return {"family": dice.pick(*hosts), "noise": noise, "start": start, "omission": kind}


def is_worth_trying(labels, layout, clean):
    """The layout carries the noise, and the sensors see a signal that changes over the record."""
    noise, is_steady = NOISES[labels["noise"]], labels["start"] == "steady"
    if len(layout.places) < noise.sensors or clean.size < noise.samples or clean.std() < 0.03:
        return False
    if labels["noise"] == "counts" and clean.min() < -1e-6:
        return False
    return is_steady or (clean.size >= 15 and np.std(clean - clean.mean(axis=0)) > 0.3 * clean.std())


def draw_signal(dice, part, seed):
    """Labels, model, layout and clean values. What is drawn again depends on the clean values alone."""
    labels = draw_labels(dice, part, seed)
    while True:
        family, noise = (FAMILIES | INSTRUMENTS)[labels["family"]], NOISES[labels["noise"]]
        sensors, frames = (1, 1) if part in RIGHT else (6, 15)  # An omission needs a shape in which to show.
        layout = draw_layout(dice, family, labels["start"], max(sensors, noise.sensors), max(frames, noise.frames))
        model = family.make(dice, labels["start"])
        solve = model.solution(model.parameters)
        if part not in RIGHT:
            low, high, _ = OMISSIONS[part][labels["omission"]]
            solve = plant(dice, labels["omission"], dice.log(low, high), solve)
        clean = solve(*layout)
        if not is_worth_trying(labels, layout, clean):
            continue
        if part != "leading" or least_misfit(model, layout, clean) > LEADING_MISFIT:
            return labels, model, layout, clean
        labels = draw_labels(dice, part, seed)  # Some hosts can mimic the term at any size.


def write_text(model, scales):
    lines = list(model.lines)
    unknowns = list(model.constants)
    if model.function:
        unknowns.append(re.search(rf"\b{model.function.name}\(\w\)", "\n".join(lines)).group())
    if len(lines) > 1:  # A bare equation stays bare.
        lines.append(f"unknown {', '.join(unknowns)}")
    words = re.findall(r"\w+", "\n".join(lines))
    return write(
        *lines, **{name: scale for name, scale in zip(("L", "tau", "U"), scales, strict=True) if name in words}
    )


def draw(seed, part="problems"):
    dice = Dice([PARTS.index(part), seed])
    labels, model, layout, clean = draw_signal(dice, part, seed)
    level = dice.log(0.001, 0.005) if part == "small" else dice.log(0.005, 0.1)
    sigma = level * clean.std()
    readings, whiten = NOISES[labels["noise"]].add(dice, clean, sigma, layout)
    length, duration, size = dice.log(1e-4, 1e3), dice.duration, dice.size
    if labels["noise"] == "counts":
        size = counts_per_unit(clean, sigma)
        readings = np.rint(size * readings)
    else:
        readings = size * readings

    frames, sensors = clean.shape
    columns = {} if labels["start"] == "steady" else {"t": np.repeat(duration * layout.times, sensors)}
    axes = "xy" if (FAMILIES | INSTRUMENTS)[labels["family"]].has_places else ""
    for axis, places in zip(axes, layout.places.T, strict=False):
        columns[axis] = np.tile(length * places, frames)
    columns["u"] = readings.ravel()
    input_sigma = None
    if model.measured_input:
        power = model.measured_input(model.parameters, layout.times)
        input_sigma = dice.log(0.01, 0.1) * power.std()
        columns["q"] = np.repeat(dice.rng.normal(power, input_sigma), sensors)

    labels |= {"sensors": sensors, "frames": frames, "level": level}
    scales = (length, duration, size)
    text, data = write_text(model, scales), pd.DataFrame(columns)
    return Problem(part, seed, labels, text, data, scales, model, layout, clean, whiten, input_sigma)
