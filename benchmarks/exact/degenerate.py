"""Fronts that run into nothing."""

import numpy as np

from exact.dice import short, write
from exact.diffusion import held_with_drift


def barenblatt(dice):
    power, growth, centre = dice.pick(1, 2, 3), dice.log(1.5, 8), dice.at(dice.uniform(0.45, 0.55))
    radius = short(dice.uniform(0.25, 0.42) * dice.length / growth)
    rate = (growth ** (power + 2) - 1) / dice.duration
    factor = power * radius**2 / (2 * (power + 2) * dice.size**power)
    diffusivity = short(rate * factor)
    text = write(
        dice.pick(f"u_t = (D*u^{power}*u_x)_x", f"u_t = D/{power + 1}*(u^{power + 1})_xx"),
        dice.space,
        dice.time,
        dice.pick("u = 0 on boundary", "u_x = 0 on boundary"),
        f"u = A*max(1 - ((x - x0)/a)^2, 0)^(1/{power}) at t = 0",
        **{"D": diffusivity, "A": dice.size, "x0": centre, "a": radius},
    )

    def exact(t, x):
        stretch = (1 + t * diffusivity / factor) ** (1 / (power + 2))
        return {"u": dice.size / stretch * np.maximum(1 - ((x - centre) / (radius * stretch)) ** 2, 0) ** (1 / power)}

    return text, exact


def dry_soil(dice):
    """Infiltration into Gardner's soil, where exp(a h) obeys linear advection and diffusion."""
    alpha, conductivity = dice.log(0.01, 30), dice.log(1e-7, 10)
    residual, capacity = dice.uniform(0.02, 0.1), dice.uniform(0.2, 0.4)
    dry, wet = short(-dice.uniform(3, 25) / alpha), short(-dice.log(0.05, 1) / alpha)
    speed = conductivity / capacity
    duration = short(dice.log(0.1, 20) / (alpha * speed))
    # Deep enough that the water which reaches the bottom is nothing even beside the dry soil's.
    depth = speed * duration + 2 * np.sqrt(speed / alpha * duration * (18 - alpha * dry))
    depth = short(depth * dice.uniform(1, 1.5))
    top = dice.pick(0, depth)
    text = write(
        "theta(h)_t = (K(h)*(h_z + 1))_z",
        f"theta(h) = {residual} + {capacity}*exp(a*h)",
        f"K(h) = {conductivity}*exp(a*h)",
        f"z in [{top - depth}, {top}]",
        f"t in [0, {duration}], {dice.frames} frames",
        f"h = {wet} at z = {top}",
        f"h = {dry} at z = {top - depth}",
        f"h = {dry} at t = 0",
        a=alpha,
    )

    def exact(t, z):
        share = held_with_drift(top - z, speed / alpha * t, alpha)
        return {"h": np.log(np.exp(alpha * dry) * (1 - share) + np.exp(alpha * wet) * share) / alpha}

    return text, exact


def fisher_front(dice):
    """Ablowitz and Zeppetella's wave. Its far tail sets its speed, and any error there grows like exp(r t)."""
    rate = short(dice.log(3, 60) / dice.duration)
    width = short(dice.length / (5 / 6 * rate * dice.duration + 12) / dice.uniform(1, 1.5))
    text = write(
        "u_t = D*u_xx + r0*u*(1 - u/K)",
        "wave(s) = K/(1 + exp(s))^2",
        dice.space,
        dice.time,
        "u = wave((x - x0)/w - 5*r0*t/6) on boundary",
        "u = wave((x - x0)/w) at t = 0",
        **{"D": rate * width**2 / 6, "r0": rate, "K": dice.size, "x0": dice.left + 5 * width, "w": width},
    )
    return text, lambda t, x: {"u": dice.size / (1 + np.exp((x - dice.left) / width - 5 - 5 * rate * t / 6)) ** 2}


KINDS = (barenblatt, dry_soil, fisher_front)
