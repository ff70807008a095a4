"""Short pulses in time. Each is as tall as it is short, so stepping over one is an error of order one."""

import numpy as np

from exact.dice import short, write
from exact.diffusion import IMAGES, heated, held

PULSES = {
    "exp(-((t - t0)/w)^2)": lambda z: np.exp(-(z**2)),
    "sech((t - t0)/w)^2": lambda z: np.cosh(np.clip(z, -100, 100)) ** -2.0,
    "1/(1 + ((t - t0)/w)^2)": lambda z: 1 / (1 + z**2),
}


def forced_waves(dice, pulse, response, is_periodic, **constants):
    """A source of two of the domain's own waves, times `pulse`.

    `response(rate, t)` is the integral of pulse(s) exp(-rate (t - s)) from 0 to t.
    """
    wave = dice.pick("sin", "cos")
    first, second = (2, dice.pick(4, 6)) if is_periodic else (1, dice.pick(2, 3, 4))
    diffusivity = dice.diffusivity(0.003 / first**2, 1 / first**2)
    speed = dice.pick(0, short(dice.uniform(-2, 2) * dice.length / dice.duration)) if is_periodic else 0
    weight, start = dice.uniform(-1, 1), dice.pick(0, short(dice.size * dice.uniform(-1, 1)))
    walls = "u = u0 on boundary" if wave == "sin" else "no flux on boundary"
    text = write(
        f"u_t{' + v*u_x' * bool(speed)} = D*u_xx + ({pulse})*(mode({first}*(x - x0)) + B*mode({second}*(x - x0)))",
        f"mode(s) = {wave}(pi*s/L)",
        dice.space,
        dice.time,
        "periodic x" if is_periodic else walls,
        f"u = u0{f' + U*mode({first}*(x - x0))' * bool(start)} at t = 0",
        **{name: value for name, value in {"v": speed, "U": start}.items() if value},
        **constants | {"D": diffusivity, "B": weight, "x0": dice.left, "L": dice.length, "u0": dice.level},
    )

    def exact(t, x):
        total = 0
        for number, forced, free in ((first, 1, start), (second, weight, 0)):
            k = np.pi * number / dice.length
            rate = diffusivity * k**2 + 1j * speed * k
            total = total + (forced * response(rate, t) + free * np.exp(-rate * t)) * np.exp(1j * k * (x - dice.left))
        return {"u": dice.level + (total.imag if wave == "sin" else total.real)}

    return text, exact


def boxes(windows, height):
    def response(rate, t):
        return height * sum(
            -np.expm1(-rate * np.clip(t - on, 0, off - on)) * np.exp(-rate * np.maximum(t - off, 0)) / rate
            for on, off in windows
        )

    return response


def window(dice):
    on = short(dice.duration * dice.uniform(0.05, 0.75))
    return on, float(f"{on + short(dice.duration * dice.narrow(1e-6, 0.1)):.14g}")


def box_source(dice):
    on, off = window(dice)
    height = short(dice.sign() * dice.size / (off - on))
    pulse = f"where({on} < t < {off}, {height}, 0)"
    return forced_waves(dice, pulse, boxes([(on, off)], height), dice.pick(False, False, True))


def box_flux(dice):
    (on, off), diffusivity = window(dice), dice.diffusivity(0.01, 2)
    flux = short(dice.size * dice.length / (off - on))
    text = write(
        "u_t = D*u_xx",
        dice.space,
        dice.time,
        f"-D*u_x = where({on} < t < {off}, {flux}, 0) at x = {dice.left}",
        f"u_x = 0 at x = {dice.right}",
        f"u = {dice.level} at t = 0",
        D=diffusivity,
    )

    def step(t, x):
        return sum(heated(abs(x - dice.at(2 * n)), diffusivity * t) for n in IMAGES)

    return text, lambda t, x: {"u": dice.level + flux / diffusivity * (step(t - on, x) - step(t - off, x))}


def box_value(dice):
    (on, off), diffusivity = window(dice), dice.diffusivity(0.01, 1)
    peak, is_closed = dice.level + short(dice.size * dice.duration / (off - on)), dice.pick(False, True)
    text = write(
        "u_t = D*u_xx",
        dice.space,
        dice.time,
        f"u = where({on} < t < {off}, {peak}, {dice.level}) at x = {dice.left}",
        f"{'u_x = 0' if is_closed else f'u = {dice.level}'} at x = {dice.right}",
        f"u = {dice.level} at t = 0",
        D=diffusivity,
    )

    def step(t, x):
        mirror, spread = 1 if is_closed else -1, diffusivity * t
        return sum(
            (-mirror) ** n * (held(x - dice.at(-2 * n), spread) + mirror * held(dice.at(2 * n + 2) - x, spread))
            for n in range(10)
        )

    return text, lambda t, x: {"u": dice.level + (peak - dice.level) * (step(t - on, x) - step(t - off, x))}


def doses(dice):
    count = dice.log(2, 30)
    frequency = short(2 * np.pi * count / dice.duration)
    # Shorter doses would bring the threshold so near to 1 that rounding in the sine sets their length.
    threshold = float(f"{np.cos(frequency * dice.duration * dice.narrow(1e-5, 0.01) / 2):.14g}")
    half = np.arccos(threshold) / frequency
    peaks = (np.arange(int(count) + 2) + 0.25) * 2 * np.pi / frequency
    height = short(dice.size / (2 * half))
    response = boxes([(peak - half, peak + half) for peak in peaks], height)
    return forced_waves(dice, f"where(sin({frequency}*t) > {threshold}, {height}, 0)", response, dice.pick(False, True))


def smooth_pulse(dice, is_periodic):
    formula = dice.pick(*PULSES)
    centre, width = short(dice.duration * dice.uniform(0.05, 0.75)), short(dice.duration * dice.narrow(1e-6, 0.03))
    height = short(dice.sign() * dice.size / width)
    nodes, weights = np.polynomial.legendre.leggauss(16)

    @np.vectorize
    def response(rate, t):
        # Duhamel's integral, on panels that grow away from the pulse and are short beside the wave's decay.
        edges = np.concatenate([centre + width * np.sinh(np.arange(-16, 16, 0.25)), np.linspace(0, t, 101)])
        edges = np.unique(np.clip(edges, 0, t))[:, None]
        half = np.diff(edges, axis=0) / 2
        s = edges[:-1] + half * (1 + nodes)
        return height * np.sum(half * weights * PULSES[formula]((s - centre) / width) * np.exp(-rate * (t - s)))

    return forced_waves(dice, f"A*{formula}".replace("*1/", "/"), response, is_periodic, A=height, t0=centre, w=width)


def pulse_walled(dice):
    return smooth_pulse(dice, False)


def pulse_periodic(dice):
    return smooth_pulse(dice, True)


KINDS = (box_source, box_flux, box_value, doses, pulse_walled, pulse_periodic)
