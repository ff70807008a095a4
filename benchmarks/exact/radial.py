"""Wells, wires, round bodies and unbounded ends."""

import numpy as np
from scipy.special import ive, kve

from exact.dice import short, write
from exact.diffusion import heated, held, invert


def surroundings(dice):
    """A radius, a diffusivity, a far end that nothing reaches, and the transform of a wave that is 1 at the radius."""
    radius = dice.log(1e-5, 1)
    reach = radius / dice.narrow(1e-5, 0.3)
    diffusivity = short(reach**2 / dice.duration)

    def wave(s, r):
        # Nothing is left at 30 times the reach, and Bessel functions fail at infinity.
        m, r = np.sqrt(s / diffusivity), np.minimum(r, 30 * reach)
        return kve(0, m * r) / kve(0, m * radius) * np.exp(-m * (r - radius))

    return radius, diffusivity, dice.pick("inf", short(reach * dice.log(12, 1000))), wave


def well(dice):
    radius, diffusivity, far, wave = surroundings(dice)
    storage = dice.log(1e-5, 0.2)
    transmissivity = diffusivity * storage
    discharge = short(dice.size * transmissivity)
    text = write(
        "S*h_t = T*(h_rr + h_r/r)",
        f"r in [{radius}, {far}]",
        dice.time,
        f"2*pi*{radius}*T*h_r = Q at r = {radius}",
        f"h = {dice.level} at r = {far}",
        f"h = {dice.level} at t = 0",
        S=storage,
        T=transmissivity,
        Q=discharge,
    )

    def transform(s, r):
        z = radius * np.sqrt(s / diffusivity)
        return discharge / (2 * np.pi * transmissivity) * wave(s, r) * kve(0, z) / (s * z * kve(1, z))

    return text, lambda t, r: {"h": dice.level - invert(lambda s: transform(s, r), t)}


def wire(dice):
    radius, diffusivity, far, wave = surroundings(dice)
    text = write(
        "u_t = D*laplace(u)",
        f"r in [{radius}, {far}], cylinder",
        dice.time,
        f"u = u0 + {dice.size} at r = {radius}",
        f"u = u0 at r = {far}",
        "u = u0 at t = 0",
        D=diffusivity,
        u0=dice.level,
    )
    return text, lambda t, r: {"u": dice.level + dice.size * invert(lambda s: wave(s, r) / s, t)}


def half_space(dice):
    diffusivity, is_held = dice.diffusivity(0.1, 10), dice.pick(False, True)
    slope = short(dice.size / dice.length)
    text = write(
        "u_t = D*u_xx",
        f"x in [{dice.left}, inf]",
        dice.time,
        f"u = u0 + {dice.size} at x = {dice.left}" if is_held else f"u_x = -{slope} at x = {dice.left}",
        "u = u0 at x = inf",
        "u = u0 at t = 0",
        D=diffusivity,
        u0=dice.level,
    )
    height, profile = (dice.size, held) if is_held else (slope, heated)
    return text, lambda t, x: {"u": dice.level + height * profile(x - dice.left, diffusivity * t)}


def sphere(dice):
    """A ball in a bath, which holds its surface or exchanges with it through a film."""
    radius, diffusivity = short(dice.length), dice.diffusivity(1e-4, 1)
    film = dice.pick(0, short(radius / dice.log(0.3, 100)))
    text = write(
        "u_t = D*laplace(u)",
        f"r in [0, {radius}], sphere",
        dice.time,
        f"u{f' + {film}*u_r' * bool(film)} = u0 at r = {radius}",
        f"u = u0 + {dice.size} at t = 0",
        D=diffusivity,
        u0=dice.level,
    )

    def transform(s, r):
        m = np.sqrt(s / diffusivity)

        def wave(r):  # sinh(m r)/r, scaled so as not to overflow.
            return -np.exp(m * (r - radius)) * np.expm1(-2 * m * r) / r

        slope = (m * (1 + np.exp(-2 * m * radius)) - wave(radius)) / radius
        return wave(np.maximum(r, 1e-9 * radius)) / (wave(radius) + film * slope) / s

    return text, lambda t, r: {"u": dice.level + dice.size * (1 - invert(lambda s: transform(s, r), t))}


def pipe(dice):
    """A hollow cylinder whose bore is raised while its outside is held."""
    outer, diffusivity = short(dice.length), dice.diffusivity(0.003, 1)
    inner = short(outer * dice.narrow(1e-4, 0.5))
    text = write(
        "u_t = D*laplace(u)",
        f"r in [{inner}, {outer}], cylinder",
        dice.time,
        f"u = u0 + {dice.size} at r = {inner}",
        f"u = u0 at r = {outer}",
        "u = u0 at t = 0",
        D=diffusivity,
        u0=dice.level,
    )

    def wave(s, r):
        # K0(m r) less the I0(m r) that cancels it outside, times exp(m inner). `ive` scales by the real part alone.
        m = np.sqrt(s / diffusivity)
        echo = kve(0, m * outer) * ive(0, m * r) / ive(0, m * outer) * np.exp(m.real * (r - outer))
        return kve(0, m * r) * np.exp(m * (inner - r)) - echo * np.exp(m * (inner - outer))

    return text, lambda t, r: {"u": dice.level + dice.size * invert(lambda s: wave(s, r) / wave(s, inner) / s, t)}


KINDS = (well, wire, half_space, sphere, pipe)
