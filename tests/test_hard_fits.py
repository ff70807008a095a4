"""Fits of data with switches, shocks, far ends and baselines, from closed forms."""

import numpy as np
import pytest
import xarray as xr
from scipy import special

import pdedsl
from pdedsl.solve.space.inputs import through_samples

ROD = "x in [0, 1]\nu = 0 on boundary\nu = 0 at t = 0\n"


def noisy(values, share=0.01):
    return values + share * values.std() * np.random.default_rng(0).normal(size=values.shape)


def fitted(text, data, truth, within):
    signal = pdedsl.fit(text, data).signals[0]
    assert signal.status == "ok", signal.notes
    assert {name: signal.coefficients[name].value for name in truth} == pytest.approx(truth, rel=within)
    return signal


def test_a_heater_that_comes_on_at_an_unknown_time():
    t, x, decay = np.linspace(0, 10, 51), np.linspace(0.1, 0.9, 5), 0.05 * np.pi**2
    u = np.outer(1 - np.exp(-decay * np.maximum(t - 3.3, 0)), np.sin(np.pi * x)) / decay
    text = "u_t = D*u_xx + A*sin(pi*x)*where(t > s, 1, 0)\nunknown D, A, s in [0, 10]\n" + ROD
    fitted(text, {"t": t, "x": x, "u": noisy(u)}, {"D": 0.05, "A": 1, "s": 3.3}, 0.02)


def test_a_pulse_of_unknown_length_keeps_its_area_however_short():
    t, x = np.linspace(0, 10, 51), np.linspace(0.1, 0.9, 5)
    u = np.outer((t > 3.3) * np.exp(-0.05 * np.pi**2 * (t - 3.3)), np.sin(np.pi * x))
    pulse = "200*sin(pi*x)*where(3.3 - w/2 < t < 3.3 + w/2, 1, 0)"
    text = f"u_t = D*u_xx + {pulse}\nunknown D, w in [0, 0.1]\n" + ROD
    fitted(text, {"t": t, "x": x, "u": noisy(u)}, {"D": 0.05, "w": 0.005}, 0.02)


@pytest.mark.slow
def test_a_slug_of_tracer_between_two_samples_of_its_input():
    t, x = np.sort(np.r_[np.linspace(0, 20000, 81), 1010, 1010.001, 1020, 1020.001]), np.array([0.3, 0.6])

    def ogata_banks(age):
        age = np.maximum(age, 1e-9)[:, None]
        behind, mirrored = ((x + way * 5e-5 * age) / np.sqrt(8e-7 * age) for way in (-1, 1))
        return (special.erfc(behind) + np.exp(-(behind**2)) * special.erfcx(mirrored)) / 2

    c, inlet = ogata_banks(t - 1010) - ogata_banks(t - 1020), 1.0 * ((t > 1010) & (t <= 1020))
    data = xr.Dataset({"c": (("t", "x"), noisy(c)), "inlet": ("t", inlet)}, {"t": t, "x": x})
    text = "c_t + v*c_x = D*c_xx\nx in [0, inf]\nc = inlet at x = 0\nc = 0 at t = 0\nunknown v, D\ngiven inlet(t)"
    fitted(text, data, {"v": 5e-5, "D": 2e-7}, 0.02)


def test_the_speed_of_a_shock():
    t, x = np.linspace(0, 1, 21), np.linspace(0.013, 0.987, 30)
    u = np.where(x < 0.2 + 0.6 * t[:, None], 1.0, 0.0)
    text = "u_t + a*u*u_x = 0\nx in [0, 1]\nu = 1 at x = 0\nu = where(x < 0.2, 1, 0) at t = 0\nunknown a"
    fitted(text, {"t": t, "x": x, "u": noisy(u)}, {"a": 1.2}, 0.01)


def test_samples_before_the_start_give_the_baseline():
    t, x = np.arange(-100, 21.0), np.array([0.1, 0.2, 0.4])
    u = noisy(20 + special.erfc(x / np.sqrt(4e-2 * np.maximum(t, 1e-9))[:, None]), 0.05)
    text = "u_t = D*u_xx\nx in [0, inf]\nu = 21 at x = 0\nu = u0 at t = 0\nunknown D, u0"
    whole, late = (
        fitted(text, {"t": t[k:], "x": x, "u": u[k:]}, {"D": 1e-2, "u0": 20}, 0.05).coefficients["u0"] for k in (0, 100)
    )
    assert np.ptp(whole.interval) < 0.5 * np.ptp(late.interval)


def test_a_far_until_widens_the_frames():
    text = "u_t = 1e-6*u_xx\nx in [0, 1]\nu = 0 on boundary\nu = sin(pi*x) at t = 0"
    data = pdedsl.simulate(text, until=172800).isel(signal=0)
    assert data.t[-1] == 172800 and len(data.t) < 2000
    exact = np.exp(-1e-6 * np.pi**2 * data.t) * np.sin(np.pi * data.x)
    assert abs(data.u - exact).max() < 2e-4


def test_the_free_constant_of_a_stream_function_is_no_unknown():
    t, x = np.linspace(0, 1, 6), np.arange(16) * np.pi / 8
    w = np.exp(-0.2 * t)[:, None, None] * np.outer(np.sin(x), np.sin(x))
    fields = {"w": noisy(w, 1e-3), "psi": noisy(w / 2, 1e-3) + 3}
    text = "w_t + psi_y*w_x - psi_x*w_y = nu*laplace(w)\nlaplace(psi) = -w\nunknown nu\n"
    data = xr.Dataset({name: (("t", "x", "y"), v) for name, v in fields.items()}, {"t": t, "x": x, "y": x})
    fitted(text + "x in [0, 2*pi]\ny in [0, 2*pi]\nperiodic x, y", data, {"nu": 0.1}, 0.01)


def test_an_until_within_the_first_frame_is_reached():
    text = "u_t = 1e-9*u_xx\nx in [0, 1]\nt in [0, 1e9]\nu = 0 on boundary\nu = sin(pi*x) at t = 0"
    assert list(pdedsl.simulate(text, until=10).t) == [0, 10]


@pytest.mark.parametrize("moment", [1, 1e-6])
def test_an_input_is_level_over_a_long_gap_after_its_steps(moment):
    at = np.array([0, 5000, 5000 + moment, 9000, 9000 + moment, 9600, 9600 + moment, 14400])
    spline = through_samples(np.array([[1.0, 1, 0, 0, 1, 1, 0, 0]]), [at]).spline
    assert spline(np.array([[2500, 7000, 9300, 10000, 12000]])).ravel() == pytest.approx([1, 0, 1, 0, 0])


def test_a_water_table_that_rises_into_a_dry_bank():
    t, x = np.linspace(0, 1, 21), np.linspace(0.1, 0.9, 5)
    h = np.maximum(t[:, None] - x / np.sqrt(0.7), 0)
    text = "h_t = (K*h*h_x)_x\nx in [0, 1]\nh = t at x = 0\nno flux at x = 1\nh = 0 at t = 0\nunknown K"
    fitted(text, {"t": t, "x": x, "h": noisy(h, 1e-3)}, {"K": 0.7}, 0.005)


def test_the_fine_cells_follow_a_spill_whose_place_is_unknown():
    t, x = np.linspace(60, 3600, 60), np.array([300.0, 400, 500])
    u = 100 / np.sqrt(1 + 20 * t[:, None]) * np.exp(-((x - 433) ** 2) / (1 + 20 * t[:, None]))
    text = "u_t = D*u_xx\nx in [-inf, inf]\nu = 100*exp(-(x - x0)^2) at t = 0\nunknown D, x0 in [0, 1000]"
    fitted(text, {"t": t, "x": x, "u": noisy(u, 1e-3)}, {"D": 5, "x0": 433}, 1e-3)
