"""One large 2-D signal beside Devito, JAX and py-pde, all by FTCS on the same grid, and beside the memory's speed."""

import devito
import jax
import jax.numpy as jnp
import numpy as np
import pde

import pdedsl
from timing import fisher_plane, seconds, show

jax.config.update("jax_enable_x64", True)
devito.configuration["log-level"] = "ERROR"


def with_devito(start, dt, steps):
    count = len(start)
    grid = devito.Grid(start.shape, (1 - 1 / count,) * 2, dtype=np.float64)
    u, (x, y), now = devito.TimeFunction(name="u", grid=grid, space_order=2), grid.dimensions, grid.stepping_dim
    edges = ((-1, 0), (count, count - 1))
    walls = [devito.Eq(u[now, out, y], u[now, at, y]) for out, at in edges]
    walls += [devito.Eq(u[now, x, out], u[now, x, at]) for out, at in edges]
    operator = devito.Operator([*walls, devito.Eq(u.forward, u + dt * (0.01 * u.laplace + u * (1 - u)))])

    def run():
        u.data[0] = start
        operator(time_m=0, time_M=steps - 1, autotune=True)
        return np.array(u.data[0])

    return run


def with_jax(start, dt, steps):
    def step(_, u):
        around = jnp.pad(u, 1, "edge")
        spread = around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2] - 4 * u
        return u + dt * (0.01 * len(start) ** 2 * spread + u * (1 - u))

    run = jax.jit(lambda u: jax.lax.fori_loop(0, steps, step, u))
    return lambda: np.asarray(run(start))


def with_py_pde(start, dt, steps):
    field = pde.ScalarField(pde.CartesianGrid([[0, 1]] * 2, len(start)), start)
    equation = pde.PDE({"u": "0.01*laplace(u) + u*(1 - u)"})
    stepper = pde.solvers.EulerSolver(equation, backend="numba", adaptive=False).make_stepper(field, dt)

    def run():
        field.data = start
        stepper(field, 0, dt * steps)
        return field.data

    return run


def compare(nodes, steps, peers):
    family, dt = fisher_plane(nodes, steps, 2), 0.2 / nodes**2 / 0.01
    start, end = pdedsl.simulate(family)["u"].values[0]
    ours, times = seconds(lambda: pdedsl.simulate(family), 2), []
    for name, make in peers.items():
        run = make(start, dt, steps)
        times.append(seconds(lambda run=run: np.testing.assert_array_less(abs(run()[::8] - end[::8]).max(), 1e-7), 1))
        show(f"{nodes} x {nodes}, {steps:,} steps", ours, name, times[-1])
    # A step that is not blocked in time must read each node and write it.
    first, second = start.copy(), start.copy()
    streamed = seconds(lambda: (np.add(first, 1, out=second), np.add(second, 1, out=first)), 9) / 2
    print(f"  {1e9 * ours / steps / nodes**2:.2f} ns for a node and step; a plain pass through memory takes", end=" ")
    print(f"{1e9 * streamed / nodes**2:.2f} ns ({16 * nodes**2 / streamed / 1e9:.0f} GB/s)")
    return end, min(times)


if __name__ == "__main__":
    compare(1024, 4000, {"Devito": with_devito, "JAX": with_jax, "py-pde": with_py_pde})
    compare(4096, 1000, {"Devito": with_devito})
    # With no declared step pdedsl chooses its stepper, and Devito keeps FTCS, whose step stability dictates.
    steps, dt = 52_000, 0.2 / 1024**2 / 0.01
    family = fisher_plane(1024, steps, 2, declared=False)
    data, found = pdedsl.simulate(family), []
    run = with_devito(data["u"].values[0, 0], dt, steps)
    theirs = seconds(lambda: found.append(run()), 1)
    show(f"1024 x 1024 to t = 1, {data.attrs['solver']}", seconds(lambda: pdedsl.simulate(family), 1), "Devito", theirs)
    print(f"  they differ by {np.std(found[0] - data['u'].values[0, 1]) / found[0].std():.1e} of the spread")
