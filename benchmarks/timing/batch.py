"""10,000 Burgers signals of 40 cells over 990 steps of FTCS, beside JAX. pdedsl also draws their starts."""

import jax
import jax.numpy as jnp
import numpy as np

import pdedsl
import reference
from pdedsl.language.load import catalogue
from timing import seconds, show

jax.config.update("jax_enable_x64", True)


def jax_ftcs(u, rate, frames=reference.FRAMES):
    """The paper's scheme for u as (cell, ...)."""

    def step(u, _):
        padded = jnp.concatenate([-u[:1], u, -u[-1:]])
        return u + reference.STEP * rate(u, padded[2:] - padded[:-2], 4 * (padded[2:] - 2 * u + padded[:-2])), None

    return jax.lax.scan(lambda u, _: (jax.lax.scan(step, u, length=10)[0], u), u, length=frames)[1]


def from_table(u, table):
    """Straight lines between 49 values from -6 to 6: cheaper than pdedsl's cubics."""
    cell = jnp.clip((4 * (u + 6)).astype(int), 0, 47)
    below, above = (jnp.take_along_axis(table, at, axis=0) for at in (cell, cell + 1))
    return below + (4 * (u + 6) - cell) * (above - below)


def compare(label, family, law, error):
    data = pdedsl.simulate(family, n=10_000)
    tables = np.array([np.interp(np.linspace(-6, 6, 49), data["b_u"], row) for row in data["b"].values])
    inputs = (data["u"].values[:, 0], data["a"].values, tables)

    def solve(start, a, table):
        return jax_ftcs(start, lambda u, u_x, u_xx: a * u_xx + law(u, table) * u_x)

    def timed(run, *arguments):
        return seconds(lambda: run(*arguments).block_until_ready(), 2)

    plain, blocked = jax.jit(jax.vmap(solve)), jax.jit(lambda *blocks: jax.lax.map(lambda one: solve(*one), blocks))
    np.testing.assert_allclose(plain(*(array[:9] for array in inputs)), data["u"][:9], atol=error)
    ours = seconds(lambda: pdedsl.simulate(family, n=10_000), 5)
    show(label, ours, "JAX with jit and vmap", timed(plain, *map(jnp.array, inputs)))
    # Faster than its documentation's way: signals along the contiguous axis, in blocks that fit the cache.
    times = {
        size: timed(blocked, *(jnp.array(np.moveaxis(a.reshape(-1, size, *a.shape[1:]), 1, -1)) for a in inputs))
        for size in (20, 100, 500)
    }
    show(label, ours, f"JAX by hand in blocks of {min(times, key=times.get)}", min(times.values()))


if __name__ == "__main__":
    text = catalogue()["burgers"]
    compare("b(u) a formula", text, lambda u, table: -u, 1e-10)
    own_law = text.replace("shared b", "unknown b").replace("b(u) = -u", "b(u) ~ gp(length=2)")
    compare("b(u) a spline for each signal", own_law, from_table, 1e-2)
