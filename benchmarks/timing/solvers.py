"""A stiff, a dispersive and a 2-D case at equal error.

Each side gets its cheapest grid and step that reach the error, and neither is charged for that search. pdedsl is
also timed with default settings, which include its own search. Explicit differences need steps of order dx^4 on the
stiff case, and py-pde's second-order ones need thousands of nodes on the dispersive case, so those are not run.
"""

import devito
import exponax
import jax
import numpy as np
from scipy import fft, signal

import pdedsl
from pdedsl.language.load import load_family
from pdedsl.lowering.system import lower
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.space.grid import Grid, Sampling
from timing import seconds, show

jax.config.update("jax_enable_x64", True)
devito.configuration["log-level"] = "ERROR"
ERROR, FRAMES, SIGNALS = 1e-4, 20, 64
COUNTS = (48, 64, 96, 128, 192, 256)
# Text, length, duration, the starts' length and amplitude, and the linear and other terms in Fourier space.
CASES = {
    "stiff": (
        "u_t = laplace(u^3 - u - 0.5*u_xx)",
        32,
        10,
        1.5,
        0.3,
        lambda k: k**2 - k**4 / 2,
        lambda k, u: -(k**2) * fft.rfft(u**3),
    ),
    "dispersive": (
        "u_t = -6*u*u_x - u_xxx",
        40,
        5,
        2.5,
        0.15,
        lambda k: 1j * k**3,
        lambda k, u: -3j * k * fft.rfft(u**2),
    ),
}


def exponax_stepper(name, *grid):
    if name == "stiff":
        return exponax.stepper.reaction.CahnHilliard(1, *grid, diffusivity=1, gamma=0.5, order=4, dealiasing_fraction=1)
    # Version 0.2 keeps only the real part of its exponential weights, so with dispersion no order beats the second.
    return exponax.stepper.KortewegDeVries(
        1, *grid, convection_scale=6, hyper_diffusivity=0, conservative=True, order=2, dealiasing_fraction=1
    )


def integrating_factor(start, k, linear, rest, dt, steps):
    """The reference: classical Runge-Kutta on the waves, with the linear part taken out."""
    waves, half, frames = fft.rfft(start), np.exp(linear(k) * dt / 2), [start]
    for step in range(1, FRAMES * steps + 1):
        a = rest(k, fft.irfft(waves))
        b = rest(k, fft.irfft(half * (waves + dt / 2 * a)))
        c = rest(k, fft.irfft(half * waves + dt / 2 * b))
        d = rest(k, fft.irfft(half * (half * waves + dt * c)))
        waves = half * (half * (waves + dt / 6 * a) + dt / 3 * (b + c)) + dt / 6 * d
        frames += [fft.irfft(waves)] * (step % steps == 0)
    return np.stack(frames, axis=1)


def devito_kdv(start, length, dt, steps):
    """Differences of order 8 and classical Runge-Kutta, with the signals along the contiguous axis."""
    count = start.shape[1]
    grid = devito.Grid((count, len(start)), (length - length / count, 1), dtype=np.float64)
    u, stage, other, total = (
        devito.TimeFunction(name=name, grid=grid, space_order=10) for name in ("u", "p", "q", "s")
    )
    y, now, equations = grid.dimensions[1], grid.stepping_dim, []
    for source, target, reach, weight in (
        (u, stage, 2, 6),
        (stage, other, 2, 3),
        (other, stage, 1, 3),
        (stage, None, 0, 6),
    ):
        equations += [
            devito.Eq(source[now, to, y], source[now, to % count, y])
            for to in (*range(-5, 0), *range(count, count + 5))
        ]
        rate = -6 * source * source.dx(fd_order=8) - source.dx3(fd_order=10)
        so_far = (u if source is u else total) + dt / weight * rate
        equations += (
            [devito.Eq(u.forward, so_far)]
            if target is None
            else [devito.Eq(total, so_far), devito.Eq(target, u + dt / reach * rate)]
        )
    operator = devito.Operator(equations)

    def run():
        u.data[0], frames = start.T, [start]
        for _ in range(FRAMES):
            operator(time_m=0, time_M=steps - 1)
            frames.append(np.array(u.data[0]).T)
        return np.stack(frames, axis=1)

    return run


def relative(values, truth):
    return float(np.nan_to_num(np.linalg.norm(values - truth) / np.linalg.norm(truth), nan=np.inf))


def first_accurate(candidates, truth, read):
    """The first of some ever costlier runs that reaches the error, with its settings."""
    for settings, run in candidates:
        if relative(read(run()), truth) <= ERROR:
            return [(settings, run)]
    return []


def ours_on(text, counts, start, times, tolerance):
    system = lower(load_family(text))
    problem, nothing = Problem(system, Layout.of(system, {})), np.zeros((len(start), 0))
    solver = problem.solver(problem.choose(counts, nothing, start[:, None], times, tolerance))
    points = np.stack(np.meshgrid(*Grid(system.axes, counts).coordinates, indexing="ij"), -1).reshape(-1, len(counts))
    sampling = Sampling(times, points)
    return lambda: solver.run(nothing, start[:, None], sampling).values.reshape(len(start), len(times), *counts)


def exponax_on(stepper, start, steps):
    run = jax.jit(jax.vmap(exponax.rollout(exponax.RepeatedStepper(stepper, steps), FRAMES, include_init=True)))
    return lambda: np.asarray(run(start[:, None]))[:, :, 0]


def fastest(runs):
    return min((seconds(run), str(settings)) for settings, run in runs)


def periodic(name):
    equation, length, duration, scale, amplitude, linear, rest = CASES[name]
    text, times = f"{equation}\nx in [0, {length}]\nperiodic x\n", np.linspace(0, duration, FRAMES + 1)
    numbers = 2 * np.pi * fft.rfftfreq(256, length / 256)
    start = fft.irfft(
        fft.rfft(np.random.default_rng(0).standard_normal((SIGNALS, 256))) * np.exp(-((numbers * scale) ** 2) / 4)
    )
    start *= amplitude / start.std()

    def read(values):
        return signal.resample(values, 256, axis=-1)

    def on(count):
        return signal.resample(start, count, axis=-1)

    interval, tolerances = duration / FRAMES, 10.0 ** -np.arange(0.5, 6, 0.25)
    truth = integrating_factor(start, numbers, linear, rest, interval / 200, 200)
    count = next(n for n in COUNTS if relative(read(ours_on(text, (n,), on(n), times, 1e-6)()), truth) < ERROR)
    mine = first_accurate(((count, ours_on(text, (count,), on(count), times, e)) for e in tolerances), truth, read)
    steps = (1, 2, 3, 4, 6, 8) if name == "stiff" else (512, 1024, 2048, 4096)
    runs = (
        (f"exponax {count, k}", exponax_on(exponax_stepper(name, length, count, interval / k), on(count), k))
        for k in steps
    )
    peers = first_accurate(runs, truth, read)
    if name == "dispersive":
        # The longest stable step, in an even number so that each frame ends in the first buffer.
        stable = {n: 2 * int(np.ceil(interval * 1.9 * (n / length) ** 3)) for n in (96, 128, 160, 192, 256)}
        peers += first_accurate(
            ((f"Devito {n, k}", devito_kdv(on(n), length, interval / k, k)) for n, k in stable.items()), truth, read
        )
    ours, timed = fastest(mine)[0], {label: seconds(run, 1) for label, run in peers}
    for label, theirs in timed.items():
        show(f"{name}, {SIGNALS} signals of {count} nodes", ours, label, theirs)
    data = {"u": on(count)[:, None], "x": np.arange(count) * length / count, "t": times[:1]}
    default = seconds(lambda: pdedsl.simulate(text + f"t in [0, {duration}], {FRAMES + 1} frames", initial=data))
    show("  with default settings", default, "the fastest peer", min(timed.values()))


def plane():
    """Fisher-KPP in a square whose walls let nothing through. exponax runs its periodic mirror image."""
    import pde
    from devito import Eq, Operator, TimeFunction

    text = "u_t = 0.01*laplace(u) + u*(1 - u)\nx in [0, 2]\ny in [0, 2]\nno flux on boundary\n"
    times, modes = np.linspace(0, 4, FRAMES + 1), np.zeros((8, 8))
    modes[:] = np.random.default_rng(0).standard_normal((8, 8)) * 0.012
    modes[0, 0] = 0.3

    def on(count):
        cosines = np.cos(np.outer(np.arange(count) + 0.5, np.arange(8)) * np.pi / count)
        return cosines @ modes @ cosines.T

    def read(values):
        return fft.dctn(values.reshape(FRAMES + 1, *values.shape[-2:]), axes=(1, 2), norm="forward")[:, :16, :16]

    def mirrored(count, steps):
        stepper = exponax.stepper.reaction.FisherKPP(
            2, 4, 2 * count, 4 / FRAMES / steps, diffusivity=0.01, order=4, dealiasing_fraction=1
        )
        run = exponax_on(stepper, np.pad(on(count), (0, count), "symmetric")[None], steps)
        return lambda: run()[..., :count, :count]

    def py_pde(count):
        equation, grid = pde.PDE({"u": "0.01*laplace(u) + u*(1 - u)"}), pde.CartesianGrid([[0, 2]] * 2, count)
        field = pde.ScalarField(grid, on(count))
        step = pde.solvers.RungeKuttaSolver(equation, backend="numba", adaptive=True, tolerance=1e-5).make_stepper(
            field, 1e-2
        )

        def run():
            field.data, frames = on(count), [on(count)]
            for begin, end in zip(times[:-1], times[1:], strict=True):
                step(field, begin, end)
                frames.append(field.data.copy())
            return np.array(frames)

        return run

    def devito_run(count, steps):
        grid, dt = devito.Grid((count,) * 2, (2 - 2 / count,) * 2, dtype=np.float64), 4 / FRAMES / steps
        u, half = (TimeFunction(name=name, grid=grid, space_order=4) for name in ("u", "half"))
        (x, y), now = grid.dimensions, grid.stepping_dim
        edges = [(-1, 0), (-2, 1), (count, count - 1), (count + 1, count - 2)]

        def walls(f):
            return [Eq(f[now, out, y], f[now, at, y]) for out, at in edges] + [
                Eq(f[now, x, out], f[now, x, at]) for out, at in edges
            ]

        midpoint = [
            Eq(half, u + dt / 2 * (0.01 * u.laplace + u * (1 - u))),
            Eq(u.forward, u + dt * (0.01 * half.laplace + half * (1 - half))),
        ]
        operator = Operator([*walls(u), midpoint[0], *walls(half), midpoint[1]])

        def run():
            u.data[0], frames = on(count), [on(count)]
            for _ in range(FRAMES):
                operator(time_m=0, time_M=steps - 1)
                frames.append(np.array(u.data[0]))
            return np.array(frames)

        return run

    truth, counts = read(mirrored(48, 8)()), (16, 24, 32, 48, 64, 96, 128, 192)
    mine = first_accurate(((n, ours_on(text, (n, n), on(n)[None], times, 1e-3)) for n in counts), truth, read)
    peers = first_accurate(((f"exponax {n, k}", mirrored(n, k)) for n in counts[:3] for k in (1, 2)), truth, read)
    peers += first_accurate(((f"Devito {n, k}", devito_run(n, k)) for n in counts[2:5] for k in (4, 8)), truth, read)
    peers += first_accurate(((f"py-pde {n}", py_pde(n)) for n in counts[-2:]), truth, read)
    ours, settings = fastest(mine)
    for peer in peers:
        show(f"2-D, Fisher-KPP ({settings})", ours, peer[0], seconds(peer[1]))
    start = " + ".join(f"{modes[i, j]}*cos({i}*pi*x/2)*cos({j}*pi*y/2)" for i in range(8) for j in range(8))
    default = seconds(lambda: pdedsl.simulate(text + f"t in [0, 4], {FRAMES + 1} frames\nu = {start} at t = 0"))
    show("  with default settings", default, "the fastest peer", fastest(peers)[0])


if __name__ == "__main__":
    for name in CASES:
        periodic(name)
    plane()
