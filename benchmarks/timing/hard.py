"""Stiff and degenerate cases, and Navier-Stokes, at equal error. `python -m timing.hard dry_soil` runs one.

pdedsl has its default settings, and pays for its own search. Each peer gets its cheapest grid and tolerance or step
that reach pdedsl's error, or 1e-4 if that is larger, and is not charged for that search. An error is the RMS at a
side's own points as a share of the field's standard deviation. py-pde's expressions can hold neither a Poisson
equation nor a Riemann solver, so it sits out those cases.
"""

import functools
import hashlib
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from exact.diffusion import held_with_drift
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import pdedsl
from timing import seconds, show

FLOOR = 1e-4
COUNTS = sorted(base * 2**power for base in (64, 96) for power in range(8))
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
# A ladder ends at the first run that takes this many seconds.
PATIENCE = 4


class Trial(NamedTuple):
    setting: tuple
    error: float
    seconds: float
    run: object


def error_of(fields, truth):
    with np.errstate(all="ignore"):
        errors = [np.sqrt(np.mean((fields[name] - exact) ** 2)) / exact.std() for name, exact in truth.items()]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


class Race:
    """Times pdedsl, and then peers beside it. A run gives its nodes and its fields, and `truth` takes the nodes."""

    def __init__(self, label, text, truth):
        self.label, self.truth = label, truth
        data = pdedsl.simulate(text).isel(signal=0)
        nodes = data["z" if "z" in data.dims else "x"].values
        error = error_of({name: data[name].values for name in data.data_vars}, truth(nodes))
        print(f"{label}: {data['signal_status'].item()}, error {error:.1e}, {data.attrs['solver']}", flush=True)
        self.target = max(error, FLOOR) if np.isfinite(error) else FLOOR
        self.ours = seconds(lambda: pdedsl.simulate(text)) if np.isfinite(error) else np.nan

    def attempt(self, make, *setting, is_compiled=False):
        run = make(*setting)
        if is_compiled:
            run()
        began = time.perf_counter()
        nodes, fields = run()
        elapsed = time.perf_counter() - began
        return Trial(setting, error_of(fields, self.truth(nodes)), elapsed, run)

    def climb(self, make, settings, **options):
        """The first of some ever costlier settings that reaches the error, or else the last that was tried."""
        for setting in settings:
            trial = self.attempt(make, *setting, **options)
            if trial.error <= self.target or trial.seconds > PATIENCE:
                break
        return trial

    def report(self, peer, trial):
        theirs = seconds(trial.run) if trial.seconds < 0.5 else trial.seconds
        remark = "" if trial.error <= self.target else ", which falls short"
        show(f"  {self.label}", self.ours, f"{peer} {trial.setting} at error {trial.error:.1e}{remark},", theirs)

    def scipy(self, make, method, tight, remark=""):
        """The coarsest grid that will do at a `tight` tolerance, then the loosest tolerance that will do on it."""
        make = functools.partial(make, method)
        trial = self.climb(make, [(count, tight) for count in COUNTS])
        if trial.error <= self.target:
            looser = self.climb(make, [(trial.setting[0], e) for e in TOLERANCES if e >= tight])
            trial = min(trial, looser, key=lambda each: (each.error > self.target, each.seconds))
        self.report(f"SciPy {method}{remark}", trial)
        return trial.setting[0]

    def py_pde(self, make, count):
        """Each grid costs seconds to compile, so the ladder begins where SciPy's ended, and is short."""
        self.report("py-pde", self.climb(make, [(count * 2**k,) for k in range(4)], is_compiled=True))


def cached(name, compute):
    """A slow reference's nodes and fields, kept for as long as this file stays the same."""
    digest = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    path = Path(tempfile.gettempdir()) / f"pdedsl-{name}-{digest}.npz"
    if not path.exists():
        nodes, fields = compute()
        np.savez(path, nodes=nodes, **fields)
    fields = dict(np.load(path))
    return fields.pop("nodes"), fields


def interpolated(nodes, fields):
    splines = {name: CubicSpline(nodes, values, axis=1) for name, values in fields.items()}
    return lambda x: {name: spline(x) for name, spline in splines.items()}


def cells(low, high, count):
    width = (high - low) / count
    return low + width * (np.arange(count) + 0.5), width


def integrate(rate, start, times, method, tolerance, scale=1.0, **jacobian):
    """Frames by solve_ivp, or NaN if it gives up. `scale` is the size below which values need no relative accuracy."""
    options = {"rtol": tolerance, "atol": tolerance * scale} | (jacobian if method == "BDF" else {})
    try:
        result = solve_ivp(rate, (0, times[-1]), start, method, times, **options)
    except (RuntimeError, ValueError):  # A Jacobian that is singular or not finite.
        result = None
    return result.y.T if result and result.success else np.full((len(times), len(start)), np.nan)


def band(count, offsets):
    return sparse.diags([1.0] * len(offsets), offsets, (count, count), format="csc")


def sides(padded):
    """Values left and right of each face, from two ghost cells at either end, with the MC limiter."""
    jumps = np.diff(padded)
    before, after = jumps[..., :-1], jumps[..., 1:]
    half = np.minimum(np.minimum(abs(before), abs(after)), abs(before + after) / 4)
    half *= np.sign(after) * (before * after > 0)
    return (padded[..., 1:-1] + half)[..., :-1], (padded[..., 1:-1] - half)[..., 1:]


def py_pde_frames(rate, boundary, grid, start, times, longest, is_euler=False):
    """Fixed steps, since stability sets their length in all of these cases."""
    import pde

    equation, field = pde.PDE({"u": rate}, bc=boundary), pde.ScalarField(pde.CartesianGrid(*grid), start)
    solver = (pde.solvers.EulerSolver if is_euler else pde.solvers.RungeKuttaSolver)(equation, backend="numba")
    step = solver.make_stepper(field, times[1] / np.ceil(times[1] / longest))

    def run():
        field.data, frames = start, [start]
        for begin, end in zip(times[:-1], times[1:], strict=True):
            step(field, begin, end)
            frames.append(field.data.copy())
        return np.array(frames)

    return run


@functools.cache
def load_jax():
    import exponax
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, exponax


def exponax_frames(stepper, start, times, steps):
    jax, exponax = load_jax()
    run = jax.jit(exponax.rollout(exponax.RepeatedStepper(stepper, steps), len(times) - 1, include_init=True))
    return lambda: np.asarray(run(start[None]))[:, 0]


def electrolyte():
    """Two ions between blocking electrodes, after a voltage is switched on."""
    text = (
        "a_t = (a_x + a*V_x)_x\nb_t = (b_x - b*V_x)_x\n0.004*V_xx = b - a\nx in [0, 1]\nt in [0, 0.25], 6 frames\n"
        "a_x + a*V_x = 0 on boundary\nb_x - b*V_x = 0 on boundary\nV = 0 at x = 0\nV = 4 at x = 1\n"
        "a = 1 at t = 0\nb = 1 at t = 0\n"
    )
    times = np.linspace(0, 0.25, 6)

    def lines(method, count, tolerance):
        # The charge that has crossed each inner face gives V_x there, so no Poisson equation is left to solve.
        x, dx = cells(0, 1, count)
        slope = sparse.diags([-1 / dx, 1 / dx], [0, 1], (count - 1, count), format="csr")
        mean = abs(slope) * dx / 2

        def unpack(state):
            a, b, crossed = state[:count], state[count : 2 * count], state[2 * count :]
            return a, b, 4 + crossed - crossed.sum() * dx

        def rate(t, state):
            a, b, field = unpack(state)
            flux = np.zeros((2, count + 1))
            flux[0, 1:-1] = np.diff(a) / dx + (a[1:] + a[:-1]) / 2 * field
            flux[1, 1:-1] = np.diff(b) / dx - (b[1:] + b[:-1]) / 2 * field
            return np.concatenate([np.diff(flux).ravel() / dx, (flux[1] - flux[0])[1:-1] / 0.004])

        def jacobian(t, state):
            # Without the sum over all faces, which would fill it.
            a, b, field = unpack(state)
            drift = sparse.diags(field) @ mean
            fluxes = [[slope + drift, None, sparse.diags(mean @ a)], [None, slope - drift, -sparse.diags(mean @ b)]]
            return (spread @ sparse.bmat(fluxes)).tocsc()

        unit = sparse.identity(count - 1) / 0.004
        spread = sparse.bmat([[-slope.T, None], [None, -slope.T], [-unit, unit]], format="csr")
        start = np.concatenate([np.ones(2 * count), np.zeros(count - 1)])

        def run():
            frames = integrate(rate, start, times, method, tolerance, jac=jacobian)
            a, b, field = (np.array(part) for part in zip(*map(unpack, frames), strict=True))
            first = (4 - field.sum(1, keepdims=True) * dx) / 2
            return x, {"a": a, "b": b, "V": np.cumsum(np.hstack([first, field * dx]), axis=1)}

        return run

    race = Race("electrolyte", text, interpolated(*cached("electrolyte", lines("BDF", 16384, 1e-8))))
    race.scipy(lines, "BDF", 1e-6)


def dry_soil():
    """Water that soaks into a very dry Gardner soil."""
    text = (
        "theta(h)_t = (K(h)*(h_z + 1))_z\ntheta(h) = 0.06 + 0.32*exp(8*h)\nK(h) = 0.08*exp(8*h)\nz in [-2, 0]\n"
        "t in [0, 0.5], 6 frames\nh = -0.05 at z = 0\nh = -2.5 at z = -2\nh = -2.5 at t = 0\n"
    )
    times, speed, dry, wet = np.linspace(0, 0.5, 6), 0.08 / 0.32, np.exp(8 * -2.5), np.exp(8 * -0.05)

    def truth(z):
        return {"h": np.log(dry + (wet - dry) * held_with_drift(-z, speed / 8 * times[:, None], 8)) / 8}

    def lines(method, count, tolerance, is_kirchhoff=False):
        # The state is the water above the residual, as a share of the most: so water is conserved.
        z, dz = cells(-2, 0, count)
        gaps = np.concatenate([[dz / 2], np.full(count - 1, dz), [dz / 2]])

        def rate(t, water):
            water = np.concatenate([[dry], water, [wet]])
            between = (water[1:] + water[:-1]) / 2
            suction = np.diff(water) if is_kirchhoff else between * np.diff(np.log(np.maximum(water, dry / 1e3)))
            return np.diff(suction / (8 * gaps) + between) * (speed / dz)

        def run():
            pattern = band(count, [-1, 0, 1])
            frames = integrate(rate, np.full(count, dry), times, method, tolerance, dry, jac_sparsity=pattern)
            return z, {"h": np.log(frames) / 8}

        return run

    def py_pde(count):
        (z, dz), ends = cells(-2, 0, count), {"x-": {"value": dry}, "x+": {"value": wet}}
        rate, grid = f"{speed / 8}*laplace(u) + {speed}*d_dx(u)", ([[-2, 0]], count)
        run = py_pde_frames(rate, ends, grid, np.full(count, dry), times, 0.6 * dz**2 * 8 / speed)
        return lambda: (z, {"h": np.log(run()) / 8})

    race = Race("dry soil", text, truth)
    race.scipy(lines, "BDF", 1e-4)
    # For this soil alone Kirchhoff's transform makes the equation linear, which pdedsl is not told.
    count = race.scipy(functools.partial(lines, is_kirchhoff=True), "BDF", 1e-4, " after Kirchhoff's transform")
    race.py_pde(py_pde, count)


def dry_bed():
    """A dam that breaks onto a dry bed."""
    text = (
        "h_t + q_x = 0\nq_t + (q^2/max(h, 1e-9) + 9.81*h^2/2)_x = 0\nx in [-10, 10]\nt in [0, 1], 11 frames\n"
        "q = 0 on boundary\nh = where(x < 0, 2, 0) at t = 0\nq = 0 at t = 0\n"
    )
    times, celerity = np.linspace(0, 1, 11), np.sqrt(9.81 * 2)

    def truth(x):
        ray = np.clip(x / np.maximum(times[:, None], 1e-100), -celerity, 2 * celerity)
        h = (2 * celerity - ray) ** 2 / (9 * 9.81)
        return {"h": h, "q": h * 2 / 3 * (celerity + ray)}

    def lines(method, count, tolerance):
        x, dx = cells(-10, 10, count)

        def rate(t, state):
            # Rusanov's flux of limited depths and velocities, kept physical where dry. No wave reaches a wall.
            padded = np.empty((2, count + 4))
            padded[0, 2:-2] = np.maximum(state[:count], 0)
            padded[1, 2:-2] = np.clip(state[count:] / np.maximum(state[:count], 1e-9), 0, 2 * celerity)
            padded[:, :2], padded[:, -2:] = padded[:, 2:3], padded[:, -3:-2]
            (h, u), (k, v) = sides(padded)
            fastest, q, r = np.maximum(abs(u) + np.sqrt(9.81 * h), abs(v) + np.sqrt(9.81 * k)), h * u, k * v
            flux = q + r - fastest * (k - h), q * u + r * v + 9.81 / 2 * (h * h + k * k) - fastest * (r - q)
            return np.diff(flux).ravel() / (-2 * dx)

        def run():
            frames = integrate(rate, np.concatenate([2.0 * (x < 0), 0 * x]), times, method, tolerance, 0.1)
            return x, {"h": frames[:, :count], "q": frames[:, count:]}

        return run

    race = Race("dry bed", text, truth)
    for method in ("RK23", "RK45"):
        race.scipy(lines, method, 1e-4)


def waterflood():
    """Buckley and Leverett's displacement of oil, from an inflow of water."""
    text = (
        "s_t + (s^2/(s^2 + 0.4*(1 - s)^2))_x = 0\nx in [0, 1]\nt in [0, 0.6], 11 frames\n"
        "s = 1 at x = 0\ns = 0 at t = 0\n"
    )
    times, fan = np.linspace(0, 0.6, 11), np.linspace(1, np.sqrt(0.4 / 1.4), 20001)
    speeds = 0.8 * fan * (1 - fan) / (fan**2 + 0.4 * (1 - fan) ** 2) ** 2

    def truth(x):
        return {"s": np.interp(x / np.maximum(times[:, None], 1e-100), speeds, fan, right=0)}

    def lines(method, count, tolerance):
        x, dx = cells(0, 1, count)

        def rate(t, s):
            s = sides(np.concatenate([[1, 1], s, s[-1:], s[-1:]]))[0]
            return np.diff(s * s / (s * s + 0.4 * (1 - s) ** 2)) / -dx

        return lambda: (x, {"s": integrate(rate, 0 * x, times, method, tolerance, 0.1)})

    def py_pde(count):
        # First-order upwinding. The boundary value is the flux's, and the fastest wave's speed is under 2.2.
        (x, dx), ends = cells(0, 1, count), {"x-": {"value": 1}, "x+": {"derivative": 0}}
        rate = "-d_dx_backward(u**2/(u**2 + 0.4*(1 - u)**2))"
        run = py_pde_frames(rate, ends, ([[0, 1]], count), 0 * x, times, dx / 4.4, is_euler=True)
        return lambda: (x, {"s": run()})

    race = Race("waterflood", text, truth)
    count = min(race.scipy(lines, method, 1e-4) for method in ("RK23", "RK45"))
    race.py_pde(py_pde, 4 * count)


def fisher_front():
    """Two fronts on a ring. Rounding in a Fourier transform seeds the empty part, where it grows like exp(t)."""
    text = "u_t = u_xx + u*(1 - u)\nx in [-160, 160]\nperiodic x\nt in [0, 50], 6 frames\nu = exp(-x^2/2)/2 at t = 0\n"
    times = np.linspace(0, 50, 6)

    def start(x):
        return np.exp(-(x**2) / 2) / 2

    def lines(method, count, tolerance):
        x, dx = cells(-160, 160, count)
        weights = {0: -30, 1: 16, 2: -1, count - 1: 16, count - 2: -1}
        fourth_order = sum(weight * band(count, list({k, -k})) for k, weight in weights.items()) / (12 * dx**2)
        matrix = fourth_order.tocsr()

        def rate(t, u):
            return matrix @ u + u * (1 - u)

        def jacobian(t, u):
            return fourth_order + sparse.diags(1 - 2 * u, format="csc")

        return lambda: (x, {"u": integrate(rate, start(x), times, method, tolerance, 1e-3, jac=jacobian)})

    def py_pde(count):
        x, dx = cells(-160, 160, count)
        grid = [[-160, 160]], count, True
        run = py_pde_frames("laplace(u) + u*(1 - u)", "periodic", grid, start(x), times, min(0.6 * dx**2, 0.1))
        return lambda: (x, {"u": run()})

    def spectral(count, steps):
        x, options = cells(-160, 160, count)[0], {"diffusivity": 1, "order": 4, "dealiasing_fraction": 1}
        stepper = load_jax()[1].stepper.reaction.FisherKPP(1, 320, count, times[1] / steps, **options)
        run = exponax_frames(stepper, start(x), times, steps)
        return lambda: (x, {"u": run()})

    race = Race("Fisher front", text, interpolated(*cached("fisher", lines("BDF", 12288, 1e-10))))
    count = min(race.scipy(lines, method, 1e-7) for method in ("BDF", "RK45"))
    race.py_pde(py_pde, 2 * count)  # Its differences are of second order.
    race.report("exponax", race.climb(spectral, [(768, 40), (1024, 80), (2048, 160)], is_compiled=True))


def navier_stokes():
    """Decaying eddies in a periodic square. Both sides are held to 256 x 256 points, and judged on the vorticity."""
    modes = (1.5, 1, 2, 0.3), (1.2, 3, -1, 1.1), (1.0, 2, 3, 2.0), (0.8, 4, 1, 4.2), (0.6, -2, 5, 5.0), (1.0, 1, 0, 0.7)
    start = " + ".join(f"{a}*cos({i}*x + ({j})*y + {phase})" for a, i, j, phase in modes)
    text = (
        "w_t + psi_y*w_x - psi_x*w_y = 0.002*laplace(w)\nlaplace(psi) = -w\nx in [0, 2*pi], 256 points\n"
        f"y in [0, 2*pi], 256 points\nperiodic x, y\nt in [0, 4], 11 frames\nw = {start} at t = 0\n"
    )
    times = np.linspace(0, 4, 11)

    def spectral(order, steps, count=256):
        x = np.arange(count) * 2 * np.pi / count
        # exponax's stream function has the other sign.
        stepper = load_jax()[1].stepper.NavierStokesVorticity(
            2, 2 * np.pi, count, times[1] / steps, diffusivity=0.002, vorticity_convection_scale=-1, order=order
        )
        w = sum(a * np.cos(i * x[:, None] + j * x + phase) for a, i, j, phase in modes)
        run = exponax_frames(stepper, w, times, steps)
        return lambda: (x, {"w": run()[:, :: count // 256, :: count // 256]})

    truth = cached("navier-stokes", lambda: spectral(4, 80, 512)())[1]
    race = Race("Navier-Stokes", text, lambda x: truth)
    ladders = {2: (56, 64, 96), 3: (24, 28, 32, 40, 48, 64), 4: (18, 20, 22, 24, 32, 48)}
    trials = [race.climb(spectral, [(order, k) for k in steps], is_compiled=True) for order, steps in ladders.items()]
    race.report("exponax (order, steps a frame)", min(trials, key=lambda t: (t.error > race.target, t.seconds)))


def pumping_test():
    """The cone of a day's pumping is some hundred metres wide, so the far end should not matter."""
    for far in (2000, 20000, "inf"):
        text = (
            f"S*s_t = T*(s_rr + s_r/r)\nS = 0.005\nT = 0.002\nr in [0.1, {far}]\nt in [0, 86400], 25 frames\n"
            f"-2*pi*0.1*T*s_r = 0.01 at r = 0.1\ns = 0 at r = {far}\ns = 0 at t = 0\n"
        )
        data, taken = pdedsl.simulate(text), seconds(functools.partial(pdedsl.simulate, text))
        solver, error = data.attrs["solver"], data.attrs["solver_error"]
        print(f"pumping test, far end at {far}: {taken:.3g} s, reported error {error:.1e}, {solver}", flush=True)


CASES = (electrolyte, dry_soil, dry_bed, waterflood, fisher_front, navier_stokes, pumping_test)

if __name__ == "__main__":
    cases = {case.__name__: case for case in CASES}
    if set(sys.argv[1:]) - set(cases):
        sys.exit(f"The cases are {', '.join(cases)}.")
    for name in sys.argv[1:] or cases:
        cases[name]()
