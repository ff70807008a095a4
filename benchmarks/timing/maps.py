"""A 64 x 64 map with a sharp defect, beside L-BFGS on a gradient from JAX.

The peer begins at the true background, gets the weight of total variation that does best against the truth, and stops
as soon as it is as close as pdedsl. It gives no band, and is not charged for compiling or for finding that weight.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from movies import boxes
from scipy.optimize import minimize

import pdedsl
from timing import seconds, show

jax.config.update("jax_enable_x64", True)
CASE = boxes.defect(100)
U, X, TRUTH = CASE.data["u"], CASE.data["x"], CASE.truth["k"]
STEPS, NOISE = 4, 0.02 * U.std()


def rate(u, faces):
    across, along = (jnp.pad(k * jnp.diff(u, axis=a), np.roll([(1, 1), (0, 0)], a, 0)) for a, k in enumerate(faces))
    return len(u) ** 2 * (jnp.diff(across, axis=0) + jnp.diff(along, axis=1))


@jax.jit
@jax.value_and_grad
def loss(logs, weight):
    logs, dt = logs.reshape(TRUTH.shape), CASE.data["t"][1] / STEPS
    resistance = jnp.exp(-logs)
    faces = (2 / (resistance[1:] + resistance[:-1]), 2 / (resistance[:, 1:] + resistance[:, :-1]))

    def frame(u, seen):
        u = jax.lax.scan(lambda u, _: (u + dt * rate(u + dt / 2 * rate(u, faces), faces), None), u, length=STEPS)[0]
        return u, ((u - seen) ** 2).sum()

    squares = jax.lax.scan(frame, jnp.add.outer(jnp.cos(5 * np.pi * X), jnp.cos(4 * np.pi * X)), U[1:])[1].sum()
    slopes = jnp.diff(logs, axis=0)[:, 1:] ** 2 + jnp.diff(logs, axis=1)[1:] ** 2
    return squares / NOISE**2 + weight * jnp.sqrt(slopes + 1e-5).sum()


def error_of(k):
    return np.linalg.norm(k.reshape(TRUTH.shape) - TRUTH) / np.linalg.norm(TRUTH)


def by_lbfgs(weight, wanted):
    """Its least error, and the time that it took."""
    began, errors = time.perf_counter(), []

    def watch(logs):
        errors.append(error_of(np.exp(logs)))
        if errors[-1] <= wanted:
            raise StopIteration

    start, options = np.full(TRUTH.size, np.log(TRUTH.max())), {"maxiter": 600, "ftol": 0}
    minimize(
        lambda logs: tuple(map(np.asarray, loss(logs, weight))),
        start,
        jac=True,
        method="L-BFGS-B",
        callback=watch,
        options=options,
    )
    return max(min(errors), wanted), time.perf_counter() - began


if __name__ == "__main__":

    def ours():
        return error_of(pdedsl.fit(CASE.text, CASE.data).signals[0].coefficients["k"](*np.ix_(X, X)))

    wanted, elapsed = ours(), seconds(ours, 1)
    loss(np.log(TRUTH).ravel(), 1.0)
    error, theirs = min(by_lbfgs(weight, wanted) for weight in (3.0, 10.0, 30.0))
    show(f"A defect to {wanted:.1%}, the peer to {error:.1%}", elapsed, "L-BFGS in JAX", theirs)
