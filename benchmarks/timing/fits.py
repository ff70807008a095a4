"""Fits beside SciPy, PySINDy and Gauss-Newton in JAX."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import pdedsl
import reference
from timing import seconds, show
from timing.batch import jax_ftcs


def fisher():
    """100 points, 51 frames, 5% noise. SciPy fits D, r and a start of 16 cosines on the data's own grid."""
    from scipy.integrate import solve_ivp
    from scipy.optimize import least_squares

    text = "u_t = D*u_xx + r*u*(1 - u)\nx in [0, 10]\nno flux on boundary"
    x, fine, t = (np.arange(100) + 0.5) / 10, (np.arange(300) + 0.5) / 30, np.linspace(0, 5, 51)

    def solve(start, D, r, **options):
        def rate(_, u):
            padded = np.concatenate([u[:1], u, u[-1:]])
            return D * (len(u) / 10) ** 2 * (padded[2:] - 2 * u + padded[:-2]) + r * u * (1 - u)

        return solve_ivp(rate, (0, 5), start, "LSODA", t, lband=1, uband=1, **options).y.T

    clean, cosines = (
        solve(0.6 * np.exp(-((fine - 4) ** 2)), 0.2, 1.0, rtol=1e-9, atol=1e-11)[:, 1::3],
        np.cos(np.outer(x, np.arange(16)) * np.pi / 10),
    )
    cases = [
        clean + 0.05 * clean.std() * np.random.default_rng(seed).standard_normal(clean.shape) for seed in range(10)
    ]
    found = {}

    def ours():
        found["pdedsl"] = [pdedsl.fit(text, {"u": u, "x": x, "t": t}).values("D")[0] for u in cases]

    def scipy_fit(u):
        def misfit(p):
            return (solve(cosines @ p[2:], *p[:2], rtol=1e-6, atol=1e-8) - u).ravel()

        guess = np.concatenate([[0.1, 0.5], np.linalg.lstsq(cosines, u[0])[0]])
        return least_squares(misfit, guess, diff_step=1e-4, x_scale="jac", ftol=1e-6).x[0]

    began = time.perf_counter()
    found["SciPy"] = list(map(scipy_fit, cases))
    theirs = time.perf_counter() - began
    show("Fisher-KPP, one fit", seconds(ours, 2) / 10, "SciPy", theirs / 10)
    print(
        {name: f"median error in D {np.median(abs(np.array(values) / 0.2 - 1)):.2%}" for name, values in found.items()}
    )


def predict():
    """The constant family at 5% noise, from 20 frames."""
    model = pdedsl.train("constant", noise=0.05)
    data = pdedsl.simulate("constant", n=10_000, noise=0.05, seed=1).isel(t=slice(20)).copy(deep=True)
    ours = seconds(lambda: pdedsl.predict(model, data, refine=False).values("a"))
    show(
        "Coefficients for one of 10,000 signals",
        ours / 10_000,
        "PySINDy",
        seconds(lambda: reference.sindy_weak(data["u"].values[0])),
    )

    sines = jnp.array(np.sin(np.outer(reference.X, np.arange(1, 13)) * np.pi / 20))

    def solve(p, frames):
        return jax_ftcs(sines @ p[3:], lambda u, u_x, u_xx: p[0] * u_xx + p[1] * u_x + p[2], frames).ravel()

    def gauss_newton(u):
        p = jnp.concatenate([jnp.array([1.0, 0.0, 0.0]), sines.T @ u[0] / 20])
        for _ in range(4):
            jacobian, misfit = jax.jacfwd(solve)(p, 20), u.ravel() - solve(p, 20)
            p = p + jnp.linalg.solve(jacobian.T @ jacobian, jacobian.T @ misfit)
            p = p.at[0].max(0.0)
        covariance, ahead = jnp.linalg.inv(jacobian.T @ jacobian) * misfit.var(), jax.jacfwd(solve)(p, 100)
        return p[:3], solve(p, 100), jnp.sqrt(((ahead @ covariance) * ahead).sum(axis=1))

    plain, blocked = jax.jit(jax.vmap(gauss_newton)), jax.jit(lambda u: jax.lax.map(gauss_newton, u, batch_size=8))
    contexts, ours = data["u"].values, seconds(lambda: pdedsl.predict(model, data).forecast, 2)
    # All 10,000 under one vmap would take more memory than there is.
    peers = {
        "JAX with jit and vmap, 500 at a time": lambda: [plain(part) for part in np.split(contexts, 20)],
        "JAX by hand in blocks of 8": lambda: [blocked(part) for part in np.split(contexts, 10)],
    }
    for name, run in peers.items():
        jax.block_until_ready((plain(contexts[:500]), blocked(contexts[:1000])))
        began, answers = time.perf_counter(), jax.block_until_ready(run())
        show("10,000 refined fits with intervals and forecast", ours, name, time.perf_counter() - began)
    truth, result = np.column_stack([data[name] for name in "abc"]), pdedsl.predict(model, data)
    found = {
        "pdedsl": np.column_stack([result.values(name) for name in "abc"]),
        "JAX": np.concatenate([part[0] for part in answers]),
    }
    print({name: f"parameter MSE {np.nanmean((values - truth) ** 2):.2g}" for name, values in found.items()})


if __name__ == "__main__":
    fisher()
    predict()
