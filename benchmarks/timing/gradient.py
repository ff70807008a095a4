"""The gradient of a sum of squares by the start and the coefficients, beside a plain solve, JAX and torch's autograd.

All sides take the same explicit steps on the same grid, but for the rows that say otherwise.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import pdedsl
from timing import seconds, show

jax.config.update("jax_enable_x64", True)


def gradient_of(solve, start, times, coefficients, *more):
    def work():
        leaves = [start.clone().requires_grad_(), *(value.clone().requires_grad_() for value in coefficients.values())]
        found = solve({"u": leaves[0]}, times, dict(zip(coefficients, leaves[1:], strict=True)), *more)["u"]
        return torch.autograd.grad(found, leaves, found.detach())

    return work


def by_jax(rate, start, coefficients, step, frames, each):
    """Reverse mode through `scan`, with every step kept or with a checkpoint at each frame, whichever is faster."""

    def loss(u, coefficients, wrap):
        def frame(u, _):
            u = jax.lax.scan(lambda u, _: (u + step * rate(u, *coefficients), None), u, length=each)[0]
            return u, (u**2).sum() / 2

        return (u**2).sum() / 2 + jax.lax.scan(wrap(frame), u, length=frames - 1)[1].sum()

    arguments = (jnp.array(start.numpy()), [jnp.array(value.numpy()) for value in coefficients.values()])
    ways = [jax.jit(jax.grad(lambda *a, wrap=wrap: loss(*a, wrap), (0, 1))) for wrap in (lambda f: f, jax.checkpoint)]
    return ways[1](*arguments)[0], min(seconds(lambda way=way: jax.block_until_ready(way(*arguments))) for way in ways)


def in_solves(label, text, start, times, coefficients, **options):
    solve = pdedsl.solver(text, **options)
    work = gradient_of(solve, start, times, coefficients)
    ours, plain = seconds(work, 5), seconds(lambda: solve({"u": start}, times, coefficients), 5)
    print(f"{label}: a gradient takes {ours:.3g} s, or {ours / plain:.1f} solves", flush=True)
    return work, ours


def beside_peers(label, text, rate, start, coefficients, step, frames, each):
    times = step * each * np.arange(frames)
    work, ours = in_solves(label, f"{text}t in [0, {times[-1]}], step {step}", start, times, coefficients)
    theirs, elapsed = by_jax(rate, start, coefficients, step, frames, each)
    np.testing.assert_allclose(work()[0], theirs, rtol=1e-6, atol=1e-8)
    show(label, ours, "JAX", elapsed)
    autograd = gradient_of(pdedsl.kernels(text).solve, start, times, coefficients, step)
    show(label, ours, "torch's autograd", seconds(autograd, 1))


def burgers(u, a, b):
    padded = jnp.concatenate([-u[:, :1], u, -u[:, -1:]], axis=1)
    return 4 * a[:, None] * (padded[:, 2:] - 2 * u + padded[:, :-2]) - b[:, None] * u * (padded[:, 2:] - padded[:, :-2])


def fisher(u, D, r):
    padded = jnp.pad(u, ((0, 0), (1, 1), (1, 1)), "edge")
    around = padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
    return D * 128**2 * (around - 4 * u) + r * u * (1 - u)


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    x, square = (torch.arange(128) + 0.5) / 128, "x in [0, 1]\ny in [0, 1]\nno flux on boundary\n"
    line = torch.sin(torch.pi * (torch.arange(40) + 0.5) / 40 * torch.randint(1, 4, (256, 1)))
    text = "u_t = a*u_xx - b*u*u_x\nx in [0, 20]\nu = 0 on boundary\n"
    beside_peers(
        "256 Burgers signals", text, burgers, line, {"a": 1 + torch.rand(256), "b": torch.rand(256)}, 0.005, 100, 10
    )
    plane, text = (
        0.5 + 0.3 * torch.outer(torch.cos(9 * x), torch.cos(6 * x))[None],
        "u_t = D*laplace(u) + r*u*(1 - u)\n",
    )
    constants, times = {"D": torch.tensor([0.01]), "r": torch.ones(1)}, np.linspace(0, 1, 21)
    beside_peers("Fisher-KPP on 128²", text + square, fisher, plane, constants, 0.001, 21, 50)
    for scheme in ("explicit", "chebyshev"):
        in_solves(f"The same by {scheme} steps", text + square, plane, times, constants, scheme=scheme)
    in_solves("With a map of 128² values", "u_t = div(k(x, y)*grad(u))\n" + square, plane, times, {"k": 0.02 * plane})
    rod = "u_t = D*(u*u_x)_x + r*u*(1 - u)\nx in [0, 1]\nno flux on boundary"
    in_solves("A stiff rod by implicit steps", rod, plane[:, 0], times, constants, scheme="implicit")
    ring = "u_t = -r*u*u_x - D*u_xxx/20\nx in [0, 1]\nperiodic x"
    in_solves(
        "KdV by exponential steps", ring, torch.sin(2 * torch.pi * torch.arange(256) / 256)[None], times, constants
    )
