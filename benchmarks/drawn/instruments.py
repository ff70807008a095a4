"""Families whose data are no point values of a field. The column `u` holds what the instrument reads."""

from functools import partial

import numpy as np
from laboratory.closed_forms import talbot

from drawn.families import CLOSED, DIFFUSIVITY, FIELD, RATE, SPACE, SPEED, TIME, Family, Model
from drawn.priors import STARTS, draw_start
from drawn.solver import Rod, centres

NONE, SLAB = (0, 0, 0), ["c_t = D*c_xx", SPACE, "c = 0 at t = 0"]


def record(lines, constants, transform):
    """From the Laplace transform `transform(p, s, q)`, where q is sqrt(s/D)."""

    def solution(p):
        return lambda times, places: talbot(lambda s: transform(p, s, np.sqrt(s / p["D"])), times)[:, None]

    return Model(lines, constants, {}, solution)


def weight(dice, kind):
    lines = [*SLAB, "c = 1 at x = 0", "c_x = 0 at x = L", "u = full*mean(c)"]
    constants = {"D": (dice.log(0.3, 3), DIFFUSIVITY), "full": (1.0, FIELD)}
    return record(lines, constants, lambda p, s, q: p["full"] * np.tanh(q) / (q * s))


def current(dice, kind):
    """Through a membrane whose far side takes up what arrives at a finite rate."""
    lines = [*SLAB, "c = U at x = 0", "-D*c_x = h*c at x = L", "u = -D*c_x(x=L)*tau/L"]
    diffusivity = dice.log(0.3, 2)
    constants = {"D": (diffusivity, DIFFUSIVITY), "h": (diffusivity * dice.log(0.5, 10), SPEED)}

    def transform(p, s, q):
        decay, ratio = np.exp(-q), p["h"] / (p["D"] * q)
        return 2 * p["h"] * decay / (s * (1 + ratio + (1 - ratio) * decay**2))

    return record(lines, constants, transform)


def bath(dice, kind):
    lines = [*SLAB, "lumped u", "u_t = D*c_x(x=0)/L", "c = K*u at x = 0", "c_x = 0 at x = L", "u = U at t = 0"]
    constants = {"D": (dice.log(0.3, 3), DIFFUSIVITY), "K": (dice.log(0.5, 3), NONE)}
    return record(lines, constants, lambda p, s, q: 1 / (s + p["K"] * p["D"] * q * np.tanh(q)))


def lagging_sensor(dice, kind):
    place = dice.uniform(0.3, 0.8)
    lines = [*SLAB, "c = U at x = 0", "c = 0 at x = L", "lumped u", f"u_t = (c(x={place}*L) - u)/lag", "u = 0 at t = 0"]
    constants = {"D": (dice.log(0.1, 0.4), DIFFUSIVITY), "lag": (dice.log(0.02, 0.1), TIME)}

    def transform(p, s, q):
        return (np.exp(-q * place) - np.exp(q * (place - 2))) / ((1 - np.exp(-2 * q)) * s * (1 + p["lag"] * s))

    return record(lines, constants, transform)


def store(dice, kind):
    """A heated plate on a wall."""
    lines = [*SLAB, "C*c_t = D*c_x + U*L/tau at x = 0", "c = 0 at x = L", "u = c(x=0)"]
    constants = {"D": (dice.log(0.3, 2), DIFFUSIVITY), "C": (dice.log(0.1, 1), (1, 0, 0))}
    return record(lines, constants, lambda p, s, q: 1 / (s * (p["C"] * s + p["D"] * q / np.tanh(q))))


def declared(dice, kind):
    """The start's lines for the field c, and a rod that decays between closed ends."""
    start = draw_start(dice, kind, "free")
    lines = ["c_t = D*c_xx - k*c", SPACE, CLOSED, *(line.replace("u =", "c =") for line in start.lines)]
    constants = {"D": (dice.log(0.02, 0.2), DIFFUSIVITY), "k": (dice.log(0.2, 2), RATE)}

    def rod(p):
        return Rod(partial(start.values, p), lambda x, u: p["D"], reaction=lambda t, x, u: -p["k"] * u)

    return lines, constants, rod


def detector(dice, kind):
    lines, constants, rod = declared(dice, kind)
    constants |= {"gain": (dice.log(0.5, 3), NONE), "dark": (dice.log(0.05, 1), FIELD)}

    def solution(p):
        return lambda times, places: p["gain"] * rod(p)(times, places) + p["dark"]

    return Model([*lines, "u = gain*c + dark"], constants, {}, solution)


def spot(dice, kind):
    """The mean over a part."""
    (lines, constants, rod), edge = declared(dice, kind), dice.pick(0.2, 0.3, 0.5)

    def solution(p):
        return lambda times, places: rod(p)(times, edge * centres(600)[:, None]).mean(axis=1, keepdims=True)

    return Model([*lines, f"u = mean(c, x < {edge}*L)"], constants, {}, solution)


INSTRUMENTS = {
    family.make.__name__: family
    for family in (
        *(
            Family(make, frames=15, starts=STARTS[1:2], has_places=False)
            for make in (weight, current, bath, lagging_sensor, store)
        ),
        Family(detector, sensors=2, frames=8, starts=STARTS[:2]),
        Family(spot, frames=15, starts=STARTS[:2], has_places=False),
    )
}
