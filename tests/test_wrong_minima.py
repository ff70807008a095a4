"""Fits that can settle on a wrong answer must find the right one, or say that they have not."""

import numpy as np
import pandas as pd
import pytest
from fitting import noisy
from scipy.optimize import brentq

import pdedsl
from pdedsl.estimate.guess.search import _Searcher

STRING = "u_tt = c^2*u_xx - g*u_t\nx in [0, 1]\nu = 0 on boundary\n"
FIN = "T_xx = m^2*(T - 20)\nx in [0, 0.1]\nT = base at x = 0\nT_x = {} at x = 0.1"
TRAFFIC = "u_t + ({})_x = 0.2*u_xx\nx in [-4, 4]\nu_x = 0 on boundary"


def string():
    t, x, u = np.linspace(0, 4, 201)[:, None], np.array([0.13, 0.41, 0.72]), 0
    for n, size in enumerate([1, 0.4, -0.2, 0.1], 1):
        w = np.sqrt((2 * n * np.pi) ** 2 - 0.15**2)
        u = u + size * np.sin(n * np.pi * x) * np.exp(-0.15 * t) * (np.cos(w * t) + 0.15 / w * np.sin(w * t))
    return {"u": noisy(u, 0.02), "t": t[:, 0], "x": x}


def fin(noise):
    x = np.linspace(0.01, 0.1, 10)
    shape = np.cosh(20 * (0.1 - x)) + np.sinh(20 * (0.1 - x)) / 4
    return {"T": noisy(20 + 80 * shape / (np.cosh(2) + np.sinh(2) / 4), noise), "x": x}


def front():
    """Burgers' travelling wave, whose flux is u^2/2."""
    t, x = np.linspace(0, 0.6, 16), np.linspace(-4, 4, 81)
    return {"u": noisy(2 - np.tanh(2.5 * (x + 0.6 - 2 * t[:, None])), 0.005), "t": t, "x": x}


@pytest.mark.slow
def test_a_wave_speed_is_found_from_three_sensors():
    result = pdedsl.fit(STRING, string())
    assert result.signals[0].status == "ok"
    assert (result.values("c")[0], result.values("g")[0]) == pytest.approx((2, 0.3), abs=0.015)


@pytest.mark.slow
def test_a_lower_harmonic_does_not_pass_for_coloured_noise():
    family = STRING + "unknown c in [0.3, 0.4]\ng = 0.3"
    assert pdedsl.fit(family, string()).signals[0].status == "misfit"


def test_a_residual_far_above_the_stated_noise_is_not_ok():
    family = "u_t + u*u_x = nu*u_xx\nx in [-4, 4]\nu_x = 0 on boundary"
    assert [pdedsl.fit(family, front(), std=std).signals[0].status for std in (0.005, 0.001)] == ["ok", "approximate"]


def test_a_steady_constant_needs_no_bounds():
    result = pdedsl.fit(FIN.format("-B*(T - 20)"), fin(0.3))
    assert result.signals[0].status == "ok"
    assert [result.values(name)[0] for name in ("m", "base", "B")] == pytest.approx([20, 100, 5], abs=1.2)


def test_ten_samples_can_show_a_wrong_equation():
    assert pdedsl.fit(FIN.format("0"), fin(0.1)).signals[0].status == "approximate"


def test_a_flux_is_anchored_and_a_speed_is_left_open():
    (flux,) = pdedsl.fit(TRAFFIC.format("q(u)"), front()).signals
    q = flux.coefficients["q"]
    assert flux.status == "ok" and "is taken as 0" in flux.notes[0] and np.ptp(q.interval, axis=0).max() < 0.1
    np.testing.assert_allclose(q.value, (q.at[0] ** 2 - q.at[0][0] ** 2) / 2, atol=0.03)
    (speed,) = pdedsl.fit(TRAFFIC.format("u*V(u)"), front()).signals
    assert speed.status == "unidentifiable" and "multiple of 1/u" in speed.notes[-1]


def test_a_gain_and_an_offset_do_not_hide_a_spheres_surface_coefficient():
    family = """rho*cp*T_t = k*laplace(T)
rho = 1000[kg/m^3]
cp = 4000[J/kg/K]
r in [0, 2[cm]], sphere
-k*T_r = h*(T - 80[degC]) at r = 2[cm]
T = 20[degC] at t = 0
V = gain*T(r=0) + offset
unknown k [W/m/K], h [W/m^2/K], gain [uV/K], offset [mV]"""
    roots = np.array([brentq(lambda z: 1 + z / np.tan(z), n * np.pi + 1e-6, (n + 1) * np.pi - 1e-6) for n in range(99)])
    sizes, t = 4 * (np.sin(roots) - roots * np.cos(roots)) / (2 * roots - np.sin(2 * roots)), np.linspace(0, 3000, 101)
    T = 80 - 60 * np.where(t > 0, np.exp(-np.outer(t, roots**2) * 0.14 / 20**2) @ sizes, 1)
    V = np.random.default_rng(18).normal(0.041 * T - 0.9, 0.002)
    result = pdedsl.fit(family, pd.DataFrame({"t [s]": t, "V [mV]": V}))
    assert result.signals[0].status == "ok"
    assert (result.values("k")[0], result.values("h")[0]) == pytest.approx((0.56, 56), rel=0.05)
    # The right shape ranks before the plateau's best fit, whatever gain and offset it was drawn with.
    experiment, trials = result.fits.experiment, np.array([[0.3, 800, 38.2, -0.75], [0.56, 56, 1, 5]])
    first = _Searcher(experiment, None).ranked(0, trials, experiment.heads)[0, 0]
    assert first == pytest.approx([0.56, 56, 41, -0.9], rel=0.05)


def test_another_instruments_gain_does_not_make_a_signal_unidentifiable():
    family = "lumped b\nb_t = -k*b\nb = 1 at t = 0\nM = mass*b\nV = gain*b + off\nshared k\nunknown mass, gain, off"
    t = np.linspace(0, 10, 40)
    files = [{"M": noisy(3 * np.exp(-0.3 * t), 0.01), "t": t}, {"V": noisy(5 * np.exp(-0.3 * t) - 1, 0.01), "t": t}]
    result = pdedsl.fit(family, files)
    assert [signal.status for signal in result.signals] == ["ok", "ok"]
    assert result.values("gain") == pytest.approx([np.nan, 5], abs=0.05, nan_ok=True)
