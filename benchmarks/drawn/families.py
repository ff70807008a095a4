"""The families. Each is drawn without dimensions; its text names the scales L, tau and U, which are drawn later."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from drawn.priors import STARTS, bump, draw_start, gaussian_process, pluck
from drawn.solver import End, Rod, cole_hopf, cooled_plate, damped_string, fixed, insulated_sheet

# Units, as powers of length, time and the field.
LENGTH, TIME, FIELD = (1, 0, 0), (0, 1, 0), (0, 0, 1)
DIFFUSIVITY, SPEED, RATE = (2, -1, 0), (1, -1, 0), (0, -1, 0)
SPACE, SQUARE, CLOSED = "x in [0, L]", ["x in [0, L]", "y in [0, L]"], "no flux on boundary"


@dataclass(frozen=True)
class Function:
    """An unknown function, `values(p, argument)`, that jumps at `steps`."""

    name: str
    argument_unit: tuple
    unit: tuple
    values: Callable
    steps: tuple = ()


@dataclass(frozen=True)
class Model:
    """`constants` holds (value, unit). `solution(p)` takes constants and latents by name, and gives a solver."""

    lines: list
    constants: dict
    latents: dict
    solution: Callable
    function: Function | None = None
    measured_input: Callable | None = None

    @property
    def parameters(self):
        return {name: value for name, (value, _) in self.constants.items()} | self.latents


@dataclass(frozen=True)
class Family:
    """`sensors` and `frames` are the fewest with which anyone would try it. Without `starts` it is steady."""

    make: Callable
    sensors: int = 1
    frames: int = 5
    starts: tuple = STARTS
    axes: int = 1
    positive: bool = True
    measured_ends: bool = False
    has_places: bool = True
    from_zero: bool = False  # A logged input must reach back to the start.


def rod(p, start, **terms):
    return Rod(partial(start.values, p), **{"diffusivity": lambda x, u: p["D"]} | terms)


def heat(dice, kind):
    base = dice.pick(0.0, dice.uniform(0.2, 2))
    start, end = draw_start(dice, kind, "fixed", base), fixed(base)
    lines = ["u_t = D*u_xx", SPACE, f"u = {base}*U on boundary", *start.lines]
    constants = {"D": (dice.log(0.02, 0.3), DIFFUSIVITY)}
    return Model(lines, constants, start.latents, lambda p: rod(p, start, left=end, right=end))


def decay(dice, kind):
    start = draw_start(dice, kind, "free")
    lines = ["u_t = D*u_xx - k*u", SPACE, CLOSED, *start.lines]
    constants = {"D": (dice.log(0.01, 0.2), DIFFUSIVITY), "k": (dice.log(0.02, 3), RATE)}
    return Model(lines, constants, start.latents, lambda p: rod(p, start, reaction=lambda t, x, u: -p["k"] * u))


def inlet(dice, kind):
    """A column that is fed from t = 0, at a Péclet number of 5 to 100."""
    start, speed = draw_start(dice, kind, "free"), dice.uniform(0.4, 1.5)
    lines = ["u_t = D*u_xx - v*u_x", SPACE, "v*u - D*u_x = 2*U*v at x = 0", "open at x = L", *start.lines]
    constants = {"D": (speed / dice.log(5, 100), DIFFUSIVITY), "v": (speed, SPEED)}

    def solution(p):
        return rod(p, start, velocity=p["v"], left=End(p["v"], p["D"], lambda t: 2 * p["v"]))

    return Model(lines, constants, start.latents, solution)


def fisher(dice, kind):
    """A capacity far above the start is hardly felt before the record ends."""
    start = draw_start(dice, kind, "free", lognormal=True)
    lines = ["u_t = D*u_xx + r*u*(1 - u/K)", SPACE, CLOSED, *start.lines]
    constants = {"D": (dice.log(0.003, 0.05), DIFFUSIVITY), "r": (dice.uniform(1, 4), RATE)}
    constants["K"] = (dice.log(1.5, 500), FIELD)

    def solution(p):
        return rod(p, start, reaction=lambda t, x, u: p["r"] * u * (1 - u / p["K"]))

    return Model(lines, constants, start.latents, solution)


def burgers(dice, kind):
    start = draw_start(dice, kind, "ring")
    lines = ["u_t = nu*u_xx - a*u*u_x", SPACE, "periodic x", *start.lines]
    constants = {"nu": (dice.log(0.008, 0.05), DIFFUSIVITY), "a": (dice.uniform(0.2, 0.8), (1, -1, -1))}
    return Model(
        lines, constants, start.latents, lambda p: partial(cole_hopf, partial(start.values, p), p["nu"], p["a"])
    )


def string(dice, kind):
    start = draw_start(dice, kind, "fixed", rough=pluck)
    lines = ["u_tt = c^2*u_xx - g*u_t", SPACE, "u = 0 on boundary", "u_t = 0 at t = 0", *start.lines]
    constants = {"c": (dice.uniform(1.5, 6), SPEED), "g": (dice.log(0.1, 3), RATE)}

    def solution(p):
        return partial(damped_string, partial(start.values, p), p["c"], p["g"])

    return Model(lines, constants, start.latents, solution)


def robin(dice, kind):
    """A wall that cools at one face, at a Biot number of 0.3 to 30."""
    start, diffusivity = draw_start(dice, kind, "free", base=1.0), dice.log(0.05, 0.6)
    lines = ["u_t = D*u_xx", SPACE, "u_x = 0 at x = 0", "-D*u_x = h*u at x = L", *start.lines]
    constants = {"D": (diffusivity, DIFFUSIVITY), "h": (diffusivity * dice.log(0.3, 30), SPEED)}
    return Model(lines, constants, start.latents, lambda p: rod(p, start, right=End(p["h"], p["D"])))


def binding(dice, kind):
    """A solute uses up fixed sites w, which nobody measures."""
    start = draw_start(dice, kind, "free", lognormal=True)
    lines = ["u_t = D*u_xx - k*u*w", "w_t = -k*u*w", SPACE, "dn(u) = 0 on boundary", "w = w0 at t = 0", *start.lines]
    constants = {"D": (dice.log(0.01, 0.1), DIFFUSIVITY), "k": (dice.log(2, 20), (0, -1, -1))}
    constants["w0"] = (dice.uniform(0.15, 0.6), FIELD)
    return Model(lines, constants, start.latents, lambda p: rod(p, start, binding=p["k"], sites=p["w0"]))


def driven(dice, kind):
    """A heater whose power is logged, with noise, at every frame."""
    start, (text, shape) = draw_start(dice, kind, "fixed"), bump(dice)
    weights, process = gaussian_process(dice, dice.uniform(0.08, 0.2))
    lines = [f"u_t = D*u_xx + a*q(t)*{text}", "given q(t)", SPACE, "u = 0 on boundary", *start.lines]
    constants = {"D": (dice.log(0.05, 0.5), DIFFUSIVITY), "a": (dice.log(2, 10), (0, -1, 1))}

    def power(p, t):
        return 1 + 0.4 * process(p["q"], t)

    def solution(p):
        return rod(p, start, left=fixed(0), right=fixed(0), reaction=lambda t, x, u: p["a"] * power(p, t) * shape(x))

    return Model(lines, constants, start.latents | {"q": weights}, solution, measured_input=power)


def bare(dice, kind):
    """Only the equation is stated. The ends wander, and the outermost sensors lie on them."""
    start = draw_start(dice, kind, "fixed")
    weights, process = gaussian_process(dice, dice.uniform(0.1, 0.3))
    latents = start.latents | {"left": weights, "right": dice.rng.normal(size=len(weights))}

    def solution(p):
        left, right = (End(1.0, 0.0, lambda t, z=p[end]: 1.5 + 0.4 * process(z, t)) for end in ("left", "right"))

        def initial(x):
            return start.values(p, x) + (1 - x) * left.target(0.0) + x * right.target(0.0)

        return Rod(initial, lambda x, u: p["D"], left, right)

    return Model(["u_t = D*u_xx"], {"D": (dice.log(0.05, 0.6), DIFFUSIVITY)}, latents, solution)


def diffusivity_of_u(dice, kind):
    start, typical = draw_start(dice, kind, "free"), dice.log(0.02, 0.1)
    weights, process = gaussian_process(dice, dice.uniform(0.25, 0.4))
    function = Function("D", FIELD, DIFFUSIVITY, lambda p, u: typical * np.exp(0.5 * process(p["D(u)"], u / 2)))

    def solution(p):
        return rod(p, start, diffusivity=lambda x, u: function.values(p, u))

    lines = ["u_t = (D(u)*u_x)_x", SPACE, CLOSED, *start.lines]
    return Model(lines, {}, start.latents | {"D(u)": weights}, solution, function)


def loss_of_x(dice, kind):
    start, typical = draw_start(dice, kind, "free", base=0.5), dice.log(0.5, 2)
    weights, process = gaussian_process(dice, dice.uniform(0.15, 0.35))
    function = Function("k", LENGTH, RATE, lambda p, x: typical * np.exp(0.5 * process(p["k(x)"], x)))

    def solution(p):
        return rod(p, start, reaction=lambda t, x, u: -function.values(p, x) * u)

    lines = ["u_t = D*u_xx - k(x)*u", SPACE, CLOSED, *start.lines]
    return Model(
        lines, {"D": (dice.log(0.01, 0.1), DIFFUSIVITY)}, start.latents | {"k(x)": weights}, solution, function
    )


def surface_flux(dice, kind, weights, flux, steps=()):
    start = draw_start(dice, kind, "free")
    lines = ["u_t = D*u_xx", SPACE, "-D*u_x = q(t) at x = 0", "u_x = 0 at x = L", *start.lines]

    def solution(p):
        return rod(p, start, left=End(0.0, p["D"], partial(flux, p)))

    constants, function = {"D": (dice.log(0.1, 1), DIFFUSIVITY)}, Function("q", TIME, (1, -1, 1), flux, steps)
    return Model(lines, constants, start.latents | {"q": weights}, solution, function)


def smooth_flux(dice, kind):
    weights, process = gaussian_process(dice, dice.uniform(0.1, 0.3))
    return surface_flux(dice, kind, weights, lambda p, t: 1 + 0.6 * process(p["q"], t))


def stepped_flux(dice, kind):
    """Low, high and low again. The latents are the three levels and the two times."""

    def steps(z):
        return np.array([0.3, 0.65]) + 0.05 * z[3:]

    def flux(p, t):
        levels = np.array([0.4, 2, 0.4]) + 0.3 * p["q"][:3]
        return levels[np.searchsorted(steps(p["q"]), t)]

    weights = dice.rng.normal(size=5)
    return surface_flux(dice, kind, weights, flux, tuple(steps(weights)))


def fin(dice, kind):
    def solution(p):
        return lambda times, places: p["u0"] * np.cosh(p["m"] * (1 - places.T)) / np.cosh(p["m"])

    lines = ["u_xx = m^2*u", SPACE, "u = u0 at x = 0", "u_x = 0 at x = L"]
    return Model(lines, {"m": (dice.log(0.7, 5), (-1, 0, 0)), "u0": (1.0, FIELD)}, {}, solution)


def plate(dice, kind):
    (text_x, in_x), (text_y, in_y), diffusivity = bump(dice), bump(dice, "y"), dice.log(0.005, 0.02)
    lines = [f"-D*laplace(u) + k*u = U/tau*{text_x}*{text_y}", *SQUARE, "u = 0 on boundary"]
    constants = {"D": (diffusivity, DIFFUSIVITY), "k": (diffusivity * dice.log(3, 100), RATE)}
    return Model(lines, constants, {}, lambda p: partial(cooled_plate, lambda x, y: in_x(x) * in_y(y), p["D"], p["k"]))


def sheet(dice, kind):
    lines = ["u_t = Dx*u_xx + Dy*u_yy", *SQUARE, CLOSED]
    (text_x, in_x), (text_y, in_y), latents = bump(dice), bump(dice, "y"), {}
    k = np.pi * np.arange(7)
    spectrum = np.exp(-((k * dice.uniform(0.25, 0.35)) ** 2) / 4)
    amplitudes = 0.5 * np.outer(spectrum, spectrum) / np.sum(spectrum**2)
    if kind == "smooth declared":
        lines.append(f"u = U*{text_x}*{text_y} at t = 0")
    else:
        latents["start"] = dice.rng.normal(size=amplitudes.size)

    def start(p, x, y):
        if not latents:
            return in_x(x) * in_y(y)
        return 1 + np.cos(np.outer(x, k)) @ (amplitudes * p["start"].reshape(7, 7)) @ np.cos(np.outer(k, y))

    constants = {name: (dice.log(0.015, 0.15), DIFFUSIVITY) for name in ("Dx", "Dy")}
    return Model(lines, constants, latents, lambda p: partial(insulated_sheet, partial(start, p), p["Dx"], p["Dy"]))


FAMILIES = {
    family.make.__name__: family
    for family in (
        Family(heat),
        Family(decay),
        Family(inlet),
        Family(fisher),
        Family(burgers),
        Family(string, frames=30, starts=STARTS[:3], positive=False),
        Family(robin),
        Family(binding),
        Family(driven, frames=30, starts=(STARTS[0], *STARTS[2:]), from_zero=True),
        Family(bare, sensors=3, frames=15, starts=STARTS[2:], measured_ends=True),
        Family(diffusivity_of_u, sensors=5, frames=8),
        Family(loss_of_x, sensors=6, frames=8),
        Family(smooth_flux, sensors=2, frames=20),
        Family(stepped_flux, sensors=2, frames=20),
        Family(fin, sensors=6, starts=()),
        Family(plate, sensors=12, starts=(), axes=2),
        Family(sheet, sensors=6, starts=STARTS[::2], axes=2),
    )
}
