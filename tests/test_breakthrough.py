"""A pulse through a column with two sites, seen only at its outlet. The reference is a Laplace transform."""

import numpy as np
import pytest

import pdedsl

COLUMN = """c_t + beta*s_t = D*c_xx - v*c_x
beta*s_t = alpha*(c - s)
x in [0, 30]{grid}
c = 0 at t = 0
s = 0 at t = 0
v*c - D*c_x = v*where(t < {end}, 1, 0) at x = 0
open at x = 30
"""
TRUTH, NOISE, T = {"D": 2.0, "v": 10.0, "alpha": 0.5, "beta": 0.6, "end": 1.0}, 0.004, np.arange(76) / 5


def outlet(D, v, alpha, beta, end):
    damping, period, count = 0.1, 120, 4800
    s = damping + 2j * np.pi * np.arange(count // 2 + 1) / period
    root = np.sqrt(v**2 + 4 * D * (s + alpha * beta * s / (beta * s + alpha)))
    passed = 4 * v * root * np.exp(15 * (v - root) / D)
    response = passed / ((v + root) ** 2 - (v - root) ** 2 * np.exp(-30 * root / D))
    return np.fft.irfft(response * (1 - np.exp(-end * s)) / s)[:608:8] * count / period * np.exp(damping * T)


def measured():
    curve = outlet(**TRUTH) + NOISE * np.random.default_rng(0).standard_normal(len(T))
    return {"t": T, "x": np.array([30.0]), "c": curve[:, None]}


def fitted(family, scheme=None):
    """The fit, and the standard errors that the reference allows."""
    (signal,) = pdedsl.fit(family, measured(), scheme=scheme).signals
    assert signal.status == "ok"
    slopes = np.array([(outlet(**TRUTH | {n: TRUTH[n] + 1e-6}) - outlet(**TRUTH)) / 1e-6 for n in signal.coefficients])
    return signal, signal.rms_misfit * np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T)))


@pytest.mark.parametrize(
    ("grid", "end", "scheme"),
    [("", "1", None), (", 240 cells", "1", "chebyshev"), ("", "end", None)],
    ids=["as first written", "on a declared grid", "with a pulse of unknown length"],
)
def test_intervals_are_as_wide_as_the_noise_allows(grid, end, scheme):
    bounds = "unknown D in [1, 4], v in [5, 20], alpha in [0.1, 2], beta in [0.1, 2]\n" * (bool(grid) or end != "1")
    bounds += "unknown end\n" * (end != "1")
    signal, errors = fitted(COLUMN.format(grid=grid, end=end) + bounds, scheme)
    for (name, found), error in zip(signal.coefficients.items(), errors, strict=True):
        assert abs(found.value - TRUTH[name]) < 3.5 * error
        assert np.ptp(found.interval) == pytest.approx(4.1 * error, rel=0.15)


def test_a_value_on_its_bound_keeps_the_width_of_its_interval():
    bounds = "unknown D in [2.15, 4], v in [5, 20], alpha in [0.1, 2], beta in [0.1, 2]"
    signal, errors = fitted(COLUMN.format(grid="", end="1") + bounds)
    found = signal.coefficients["D"]
    assert found.value == pytest.approx(2.15, abs=0.01)
    assert np.ptp(found.interval) == pytest.approx(2.05 * errors[0], rel=0.15)


def test_a_fit_that_misses_the_pulse_is_a_misfit():
    family = COLUMN.format(grid="", end="1").replace("beta", "0.6").replace("alpha", "0.5").replace("D", "2")
    (signal,) = pdedsl.fit(family + "unknown v in [1, 5]", measured()).signals
    assert signal.status == "misfit"


@pytest.mark.slow
def test_the_search_allows_for_a_slow_scheme():
    bounds = "unknown D in [2.15, 4], v in [5, 20], alpha in [0.1, 2], beta in [0.1, 2]"
    signal, _ = fitted(COLUMN.format(grid=", 240 cells", end="1") + bounds, "explicit")
    assert signal.coefficients["v"].value == pytest.approx(TRUTH["v"], rel=0.02)
