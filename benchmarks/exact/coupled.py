"""A steady equation beside evolving ones, with solutions manufactured by SymPy."""

import sympy
from sympy import cos, exp, pi, sin

from exact.dice import short, write

t, x, y = sympy.symbols("t x y")
# Constants stay symbols: SymPy would multiply numbers out of an exponential, and overflow.
A, B, C, D, H, L, U, d, f, nu, x0 = sympy.symbols("A B C D H L U d f nu x0")


def evaluator(fields, axes, constants):
    function = sympy.lambdify([*sympy.symbols(list(constants)), t, *axes], list(fields.values()))
    return lambda *place: dict(zip(fields, function(*constants.values(), *place), strict=True))


def drift_diffusion(dice):
    """Two ions and their potential, with a charged layer of the Debye length d at one wall."""
    constants = {
        **{"A": dice.uniform(-3, 3), "B": dice.uniform(0.3, 1.5), "C": dice.size, "U": dice.pick(1, 0.0257, 25.7)},
        **{"D": dice.diffusivity(0.05, 5), "f": short(dice.uniform(2, 8) / dice.duration)},
        **{"d": short(dice.length * dice.narrow(1e-3, 0.2)), "L": dice.length, "x0": dice.left},
    }
    layer = B * exp(-(x - x0) / d) * (2 - cos(f * t)) / 3
    potential = U * (A * (x - x0) / L * cos(f * t) - layer)
    negative = C * (1 + cos(pi * (x - x0) / L) * sin(f * t) / 3 - layer / 3)
    fields = {"p": negative + C * layer, "m": negative, "V": potential}
    lines, has_flux = ["-d^2*C/U*V_xx = p - m", f"V = {potential} on boundary"], dice.pick(False, True)
    for name, sign, charge in (("p", "+", 1), ("m", "-", -1)):
        ion, written = fields[name], f"{name}_x {sign} {name}*V_x/U"
        flux = ion.diff(x) + charge * ion * potential.diff(x) / U
        lines += [
            f"{name}_t = (D*({written}))_x + ({ion.diff(t) - D * flux.diff(x)})",
            f"{written} = {flux} on boundary" if has_flux else f"{name} = {ion} on boundary",
            f"{name} = {ion.subs(t, 0)} at t = 0",
        ]
    return write(*lines, dice.space, dice.time, **constants), evaluator(fields, [x], constants)


def vorticity(dice, stream, is_periodic, is_forced=True):
    """The flow with the stream function A*`stream`, for up to a few turns of its eddies."""
    height = short(dice.length * dice.pick(1, dice.uniform(0.5, 2)))
    area = dice.length * height
    constants = {
        "A": short(dice.log(0.2, 3) * area / (40 * dice.duration)),
        "nu": short(dice.log(1e-4, 0.02) * area / dice.duration),
        **{"L": dice.length, "H": height, "x0": dice.left},
        **({"f": short(dice.uniform(1, 5) / dice.duration)} if is_forced else {}),
    }
    p = A * stream
    w = -p.diff(x, 2) - p.diff(y, 2)
    source = w.diff(t) + p.diff(y) * w.diff(x) - p.diff(x) * w.diff(y) - nu * (w.diff(x, 2) + w.diff(y, 2))
    text = write(
        f"w_t + p_y*w_x - p_x*w_y = nu*laplace(w){f' + ({source})' * is_forced}",
        "laplace(p) = -w",
        dice.space,
        f"y in [0, {height}]",
        f"t in [0, {dice.duration}], {min(dice.frames, 16)} frames",
        "periodic x, y" if is_periodic else f"p = 0 on boundary\nw = {w} on boundary",
        f"w = {w.subs(t, 0)} at t = 0",
        **constants,
    )
    return text, evaluator({"w": w, "p": p}, [x, y], constants)


def taylor_green(dice):
    across, up = (2 * pi * dice.pick(1, 1, 2) / side for side in (L, H))
    return vorticity(dice, sin(across * (x - x0)) * sin(up * y) * exp(-nu * (across**2 + up**2) * t), True, False)


def periodic_vortices(dice):
    across, up = 2 * pi * (x - x0) / L, 2 * pi * y / H
    slanted = cos(dice.pick(1, 2, 3) * across + dice.pick(-2, 2, 3) * up - f * t)
    return vorticity(dice, sin(across) * sin(up) * cos(f * t) + slanted / dice.pick(3, 5, 8), True)


def walled_vortices(dice):
    across, up = (x - x0) / L, y / H
    other = sin(dice.pick(2, 3) * pi * across) * up * (1 - up) * sin(f * t + 1)
    return vorticity(dice, sin(pi * across) * sin(pi * up) * cos(f * t) + dice.pick(1, 2) * other, False)


KINDS = (drift_diffusion, taylor_green, periodic_vortices, walled_vortices)
