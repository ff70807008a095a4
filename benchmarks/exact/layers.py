"""Narrow pulses in space, boundary layers, and a thin layer of another material."""

import numpy as np

from exact.dice import short, write
from exact.diffusion import IMAGES, heated, held, held_with_drift, invert


def spot(dice):
    """A Gaussian's centre and width, a boundary, and the sum of a profile over the images that meet that boundary."""
    share, width = dice.uniform(0.25, 0.75), short(dice.length * dice.narrow(1e-5, 0.02))
    boundary, mirror = dice.pick(("u = u0 on boundary", -1), ("no flux on boundary", 1), ("periodic x", 0))
    if mirror:
        images = [(2 * n + side * share, sign) for n in IMAGES for side, sign in ((1, 1), (-1, mirror))]
    else:
        images = [(n + share, 1) for n in IMAGES]

    def summed(profile, x):
        return sum(sign * profile(abs(x - dice.at(place))) for place, sign in images)

    return dice.at(share), width, boundary, summed


def narrow_source(dice):
    centre, width, boundary, summed = spot(dice)
    diffusivity = dice.diffusivity(1e-3, 0.5)
    height = short(dice.size * np.sqrt(diffusivity / dice.duration) / width)
    equation = "u_t = D*u_xx + A*exp(-((x - x0)/w)^2)"
    lines = equation, dice.space, dice.time, boundary, "u = u0 at t = 0"

    def exact(t, x):
        # The Gaussian is a point source that has already spread for a while.
        early = width**2 / 4
        total = summed(lambda gap: heated(gap, early + diffusivity * t) - heated(gap, early), x)
        return {"u": dice.level + height * width * np.sqrt(np.pi) / (2 * diffusivity) * total}

    return write(*lines, D=diffusivity, A=height, x0=centre, w=width, u0=dice.level), exact


def narrow_start(dice):
    centre, width, boundary, summed = spot(dice)
    diffusivity = short(dice.log(2 * width, min(1000 * width, 0.3 * dice.length)) ** 2 / dice.duration)
    lines = "u_t = D*u_xx", dice.space, dice.time, boundary, "u = u0 + A*exp(-((x - x0)/w)^2) at t = 0"

    def exact(t, x):
        now = np.sqrt(width**2 + 4 * diffusivity * t)
        return {"u": dice.level + dice.size * width / now * summed(lambda gap: np.exp(-((gap / now) ** 2)), x)}

    return write(*lines, D=diffusivity, A=dice.size, x0=centre, w=width, u0=dice.level), exact


def ends(dice):
    """The end that has the layer, the other end, and the layer's thickness."""
    wall, other = dice.pick((dice.left, dice.right), (dice.right, dice.left))
    return wall, other, dice.length * dice.narrow(1e-5, 0.025)


def short_time(dice):
    wall, other, thickness = ends(dice)
    diffusivity, is_held = short(thickness**2 / dice.duration), dice.pick(False, True)
    slope = short(dice.size / thickness)
    text = write(
        "u_t = D*u_xx",
        dice.space,
        dice.time,
        f"u = u0 + {dice.size} at x = {wall}" if is_held else f"dn(u) = {slope} at x = {wall}",
        f"u_x = 0 at x = {other}",
        "u = u0 at t = 0",
        D=diffusivity,
        u0=dice.level,
    )
    height, profile = (dice.size, held) if is_held else (slope, heated)
    return text, lambda t, x: {"u": dice.level + height * profile(abs(x - wall), diffusivity * t)}


def reaction_layer(dice):
    wall, other, thickness = ends(dice)
    rate = short(dice.log(0.5, 100) / dice.duration)
    diffusivity = short(rate * thickness**2)
    text = write(
        "u_t = D*u_xx - k*(u - u0)",
        dice.space,
        dice.time,
        f"u = u0 + {dice.size} at x = {wall}",
        f"u_x = 0 at x = {other}",
        "u = u0 at t = 0",
        D=diffusivity,
        k=rate,
        u0=dice.level,
    )

    def exact(t, x):
        # Without its steady profile as a factor, u obeys advection and diffusion.
        depth, decay = abs(x - wall), np.sqrt(rate / diffusivity)
        profile = np.exp(-decay * depth) * held_with_drift(depth, diffusivity * t, 2 * decay)
        return {"u": dice.level + dice.size * profile}

    return text, exact


def outflow_layer(dice):
    """An oscillating inflow, carried to an end that is held. The layer is below rounding at the inflow."""
    outlet, inlet, thickness = ends(dice)
    speed = short(dice.log(0.3, 3) * dice.length / dice.duration)
    diffusivity, frequency = short(speed * thickness), short(dice.uniform(2, 10) * speed / dice.length)
    # Waves exp(i w t + m s), at the distance s from the outlet, have D m^2 + v m = i w.
    root = np.sqrt(speed**2 + 4j * frequency * diffusivity)
    slow, fast = 2j * frequency / (speed + root), -(speed + root) / (2 * diffusivity)
    distance, sign = ("x - x0", "-") if outlet == dice.left else ("x0 - x", "+")
    text = write(
        f"u_t {sign} v*u_x = D*u_xx",
        dice.space,
        dice.time,
        f"u = u0 + A*(2 + exp(a*L)*cos(w*t + b*L)) at x = {inlet}",
        f"u = u0 at x = {outlet}",
        "u = u0 + A*(2 - 2*exp(-v*s/D) + exp(a*s)*cos(b*s) - exp(c*s)*cos(b*s)) at t = 0",
        f"s = {distance}",
        **{"v": speed, "D": diffusivity, "w": frequency, "a": slow.real, "b": slow.imag, "c": fast.real},
        **{"A": dice.size, "u0": dice.level, "x0": outlet, "L": dice.length},
    )

    def exact(t, x):
        s = abs(x - outlet)
        waves = np.exp(1j * frequency * t) * (np.exp(slow * s) - np.exp(fast * s))
        return {"u": dice.level + dice.size * (waves.real - 2 * np.expm1(-speed * s / diffusivity))}

    return text, exact


def steady_outflow(dice):
    outlet, inlet, thickness = ends(dice)
    speed = dice.log(1e-4, 1e3)
    diffusivity, source = short(speed * thickness), short(dice.size * speed / dice.length)
    equation = f"{'-' * (outlet == dice.left)}v*u_x = D*u_xx + S"
    text = write(equation, dice.space, f"u = {dice.level} on boundary", v=speed, D=diffusivity, S=source)

    def exact(t, x):
        layer = np.exp(-speed * abs(x - outlet) / diffusivity)
        return {"u": dice.level + source / speed * (abs(x - inlet) - dice.length * layer)}

    return text, exact


def steady_reaction(dice):
    """A layer at each end, around a sloping balance of source and loss."""
    rate, tilt = dice.log(1e-4, 1e4), dice.uniform(-0.8, 2)
    diffusivity = short(rate * (dice.length * dice.narrow(1e-5, 0.025)) ** 2)
    text = write(
        "-D*u_xx + k*(u - u0) = k*A*(1 + B*(x - x0)/L)",
        dice.space,
        "u = u0 on boundary",
        **{"D": diffusivity, "k": rate, "A": dice.size, "B": tilt, "u0": dice.level, "x0": dice.left, "L": dice.length},
    )

    def exact(t, x):
        first, last = (np.exp(-abs(x - end) * np.sqrt(rate / diffusivity)) for end in (dice.left, dice.right))
        return {"u": dice.level + dice.size * (1 + tilt * dice.share(x) - first - (1 + tilt) * last)}

    return text, exact


def thin_layer(dice):
    """A film that resists about as much as all the rest, between a raised end and a held one."""
    begin, share = dice.at(dice.uniform(0.2, 0.7)), dice.narrow(1e-5, 0.05)
    end, bulk = begin + share * dice.length, dice.diffusivity(0.1, 3)
    film = short(bulk * share / dice.log(0.3, 3))
    text = write(
        "u_t = (k*u_x)_x",
        f"k = where({begin} < x < {end}, {film}, {bulk})",
        dice.space,
        dice.time,
        f"u = u0 + {dice.size} at x = {dice.left}",
        f"u = u0 at x = {dice.right}",
        "u = u0 at t = 0",
        u0=dice.level,
    )
    slabs = (dice.left, begin, bulk), (begin, end, film), (end, dice.right, bulk)

    def transform(s, x):
        # From the held end backward: each slab holds a decaying wave, and its echo from all that lies beyond.
        resistance, profile = 0, 1
        for low, high, k in reversed(slabs):
            m = np.sqrt(s / k)
            echo = (resistance * k * m - 1) / (resistance * k * m + 1)
            depth, returned = np.clip(x, low, high) - low, echo * np.exp(-2 * m * (high - low))
            profile = profile * (np.exp(-m * depth) + echo * np.exp(-m * (2 * (high - low) - depth))) / (1 + returned)
            resistance = (1 + returned) / (1 - returned) / (k * m)
        return profile / s

    return text, lambda t, x: {"u": dice.level + dice.size * invert(lambda s: transform(s, x), t)}


KINDS = (
    narrow_source,
    narrow_start,
    short_time,
    reaction_layer,
    outflow_layer,
    steady_outflow,
    steady_reaction,
    thin_layer,
)
