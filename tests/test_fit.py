"""`fit` on closed-form data."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal as filters
from scipy import special

import pdedsl

X, T = np.linspace(0, 1, 41), np.linspace(0, 1, 31)
HEAT = "u_t = D*u_xx\nu = 0 on boundary"


def heat(D=0.05, t=T, x=X, decay=0.0):
    return sum(
        w * np.exp(-(D * (k * np.pi) ** 2 + decay) * t[:, None]) * np.sin(k * np.pi * x)
        for k, w in ((1, 1), (2, 0.6), (4, -0.4))
    )


def noisy(u, share=0.02, seed=0):
    return u + share * u.std() * np.random.default_rng(seed).standard_normal(u.shape)


def fit(family, u, t=T, x=X, **options):
    return pdedsl.fit(family, {"u": u, "t": t, "x": x}, **options)


def covers(constant, truth, reach=1.6):
    """Within `reach` half-widths of the 95% interval."""
    return abs(constant.value - truth) <= reach * (constant.interval[1] - constant.interval[0]) / 2


def table(u, t=T, x=X):
    return pd.DataFrame({"t": np.repeat(t, len(x)), "x": np.tile(x, len(t)), "u": u.ravel()})


def test_clean_data_give_the_coefficient_and_the_forecast():
    result = fit(HEAT, heat(), until=2)
    assert result.signals[0].status == "ok"
    assert result.values("D")[0] == pytest.approx(0.05, rel=1e-4)
    np.testing.assert_allclose(result.forecast["u"][0], heat(t=np.linspace(0, 2, 61)), atol=2e-4)


def test_intervals_of_coefficients_and_forecast_cover_the_truth():
    result = fit(HEAT, noisy(np.tile(heat(), (200, 1, 1)), 0.05), until=1.5)
    assert sum(signal.status == "ok" for signal in result.signals) >= 196
    assert 0.9 <= np.mean([covers(signal.coefficients["D"], 0.05, 1) for signal in result.signals]) <= 0.99
    last, truth = result.forecast.isel(t=-1, x=slice(1, -1)), heat(t=np.array([1.5]))[0, 1:-1]
    assert 0.9 <= ((last["u_lower"] < truth) & (truth < last["u_upper"])).mean() <= 0.99


@pytest.mark.slow
def test_coloured_noise_widens_the_intervals_and_is_no_misfit():
    t, white = np.linspace(0, 1, 121), np.random.default_rng(0).standard_normal((40, 221, 41))
    result = fit(HEAT, heat(t=t) + 0.02 * filters.lfilter([0.6], [1, -0.8], white, axis=1)[:, 100:], t=t)
    assert sum(signal.status == "ok" for signal in result.signals) >= 38
    assert np.mean([covers(signal.coefficients["D"], 0.05, 1) for signal in result.signals]) >= 0.86


def test_a_missing_loss_is_approximate_and_a_missing_flow_is_a_misfit():
    (signal,) = fit(HEAT, noisy(heat(decay=1.0))).signals
    low, high = signal.coefficients["D"].interval
    assert signal.status == "approximate" and low < 0.05 < high < 0.25
    carried = np.exp(-((X - 0.2 - 0.6 * T[:, None]) ** 2) / 0.005)
    assert fit(HEAT, noisy(carried)).signals[0].status == "misfit"


@pytest.mark.parametrize(("equation", "combination"), [("(p + q)*u_xx", "p + q = 0.05"), ("p/q*u_xx", "p/q = 0.05")])
@pytest.mark.parametrize("share", [0, 0.002])
def test_what_the_data_determine_is_named(equation, combination, share):
    (signal,) = fit(f"u_t = {equation}\nu = 0 on boundary", noisy(heat(0.05005), share)).to_json()["signals"]
    assert signal["status"] == "unidentifiable" and combination in signal["notes"][-1]
    assert signal["coefficients"]["p"] == {"value": None, "interval": None}


def test_a_value_stuck_at_its_bound_is_not_ok():
    (signal,) = fit(HEAT + "\nunknown D in [0, 0.04]", noisy(heat())).signals
    assert signal.status == "misfit" and signal.coefficients["D"].value == 0.04
    assert any("stuck at its upper bound" in note for note in signal.notes)


@pytest.mark.parametrize("fault", ["spikes", "sensor"])
def test_outliers_and_a_glitching_sensor_are_reported_and_do_not_move_the_answer(fault):
    u = noisy(heat())
    clean = fit(HEAT, u).signals[0].coefficients["D"]
    if fault == "spikes":
        u[[0, 3, 17, 30], [12, 20, 5, 33]] += [2, 500, -0.3, 1]
    else:
        u[10:, 14] += 0.3
    (signal,) = fit(HEAT, u).signals
    assert signal.status == "ok" and covers(signal.coefficients["D"], clean.value, 0.5)
    assert ("4 outliers" if fault == "spikes" else "sensor at x = 0.35") in signal.notes[0]


@pytest.mark.parametrize(
    ("x", "t", "u", "shift"), [(1e-9, 1, 1, 0), (1, 1e9, 1e-9, 0), (1e9, 1e-9, 1e9, 0), (1, 1, 1, 1e6)]
)
def test_units_origin_and_row_order_do_not_matter(x, t, u, shift):
    family, values = "u_t = D*u_xx - k*u^2\nu = 0 on boundary", noisy(heat(decay=0.01))
    plain = fit(family, values)
    scaled = pdedsl.fit(family, table(values * u, T * t + shift, X * x).sample(frac=1, random_state=0))
    assert scaled.values("D")[0] * t / x**2 == pytest.approx(plain.values("D")[0], rel=1e-4)
    assert scaled.values("k")[0] * t * u == pytest.approx(plain.values("k")[0], rel=1e-4)


@pytest.mark.parametrize("layout", ["scattered", "gaps", "five frames", "replicates", "irregular"])
def test_data_as_people_have_them(layout):
    random = np.random.default_rng(1)
    if layout == "scattered":
        t, x = random.random((2, 600))
        data = pd.DataFrame({"t": t, "x": x, "u": noisy(np.diag(heat(t=t, x=x)))})
    elif layout == "irregular":
        t, x = np.sort(random.random(25)), np.sort(random.random(20))
        data = table(noisy(heat(t=t, x=x)), t, x)
    elif layout == "five frames":
        data = table(noisy(heat(t=T[::7])), T[::7])
    elif layout == "gaps":
        data = table(np.where(random.random((31, 41)) < 0.3, np.nan, noisy(heat())))
    else:
        data = pd.concat([table(noisy(heat(), seed=seed)) for seed in range(3)])
    (signal,) = pdedsl.fit(HEAT + "\nx in [0, 1]", data).signals
    assert signal.status == "ok" and covers(signal.coefficients["D"], 0.05)
    assert signal.coefficients["D"].value == pytest.approx(0.05, rel=0.03)


def test_a_single_sensor_with_a_known_start():
    t, v, D = np.linspace(2, 7, 50), 2.5, 0.2
    c = (
        special.erfc((10 - v * t) / np.sqrt(4 * D * t))
        + np.exp(v * 10 / D) * special.erfc((10 + v * t) / np.sqrt(4 * D * t))
    ) / 2
    family = "u_t = D*u_xx - v*u_x\nu = 0 at t = 0\nu = 1 at x = 0\nopen at x = 20"
    (signal,) = pdedsl.fit(family, table(noisy(c), t, np.array([10.0]))).signals
    assert signal.status == "ok" and covers(signal.coefficients["D"], D) and covers(signal.coefficients["v"], v)


def test_a_measured_boundary_and_sensor_offsets():
    x, t = np.linspace(0, 1, 9), np.linspace(0, 2, 161)
    wave = np.exp(-2.5 * x) * np.sin(2 * np.pi * t[:, None] - 2.5 * x) + np.random.default_rng(0).normal(0, 0.1, 9)
    (signal,) = fit("u_t = D*u_xx", noisy(wave), t, x, sensor_offsets=True).signals
    assert signal.status == "ok" and covers(signal.coefficients["D"], np.pi / 2.5**2)
    with pytest.raises(pdedsl.InputError, match="state it instead"):
        fit("u_t = D*u_xx", wave, t, x, until=3)


def test_stated_deviations_weigh_the_samples():
    std = np.tile(np.where(np.arange(41) % 2, 0.2, 0.002), (31, 1))
    data = table(heat() + std * np.random.default_rng(0).standard_normal(std.shape)).assign(sd=std.ravel())
    (signal,) = pdedsl.fit(HEAT, data, std="sd").signals
    assert signal.status == "ok" and signal.coefficients["D"].value == pytest.approx(0.05, rel=2e-3)


def test_a_field_that_was_never_observed():
    family = (
        "u_t = D*u_xx - k*u\nw_t = D*w_xx + k*u\nu = 0 on boundary\nw = 0 on boundary\nw = 0 at t = 0\n"
        "u = sin(pi*x) at t = 0"
    )
    w = np.exp(-0.05 * np.pi**2 * T[:, None]) * (1 - np.exp(-3 * T[:, None])) * np.sin(np.pi * X)
    result = pdedsl.fit(family, {"w": noisy(w), "t": T, "x": X})
    assert covers(result.signals[0].coefficients["k"], 3) and covers(result.signals[0].coefficients["D"], 0.05)
    np.testing.assert_allclose(result.forecast["u"][0, :, 20], np.exp(-(3 + 0.05 * np.pi**2) * T), atol=0.01)


def test_unknowns_in_a_boundary_and_in_the_start():
    wavenumber = 2.0
    u = 3 * np.exp(-0.1 * wavenumber**2 * T[:, None]) * np.sin(wavenumber * X)
    family = "u_t = 0.1*u_xx\nu = 0 at x = 0\nu_x + h*u = 0 at x = 1\nu = A*sin(2*x) at t = 0"
    (signal,) = fit(family, noisy(u)).signals
    assert (
        signal.status == "ok"
        and covers(signal.coefficients["A"], 3)
        and covers(signal.coefficients["h"], -2 / np.tan(2))
    )


def test_an_unknown_shared_between_experiments():
    u = noisy(np.array([heat(decay=rate) for rate in (0.2, 0.5, 1.0)]))
    result = fit("u_t = D*u_xx - k*u\nu = 0 on boundary\nshared D\nunknown k", u)
    assert len(set(result.values("D"))) == 1 and covers(result.signals[0].coefficients["D"], 0.05)
    assert all(
        covers(signal.coefficients["k"], rate) for signal, rate in zip(result.signals, (0.2, 0.5, 1.0), strict=True)
    )


def test_a_function_comes_with_a_band_and_a_formula():
    decay = np.exp(-0.1 * np.pi**2 * T[:, None])
    cole_hopf = 0.2 * np.pi * decay * np.sin(np.pi * X) / (1.2 + decay * np.cos(np.pi * X))
    (signal,) = fit("u_t = a*u_xx + b(u)*u_x\nu = 0 on boundary", noisy(cole_hopf, 0.001)).signals
    b = signal.coefficients["b"]
    assert signal.status == "ok" and float(b.formula.removesuffix("*u")) == pytest.approx(-1, abs=0.01)
    assert np.mean((b.interval[0] <= -b.at[0]) & (-b.at[0] <= b.interval[1])) > 0.8


def test_a_function_of_time_is_never_extrapolated_under_ok():
    family = "u_t = 0.05*u_xx - k(t)*u\nu = 0 on boundary"
    assert fit(family, heat(decay=0.5)).signals[0].status == "ok"
    assert fit(family, heat(decay=0.5), until=2).signals[0].status == "out_of_range"


def test_a_given_input_and_a_wave():
    x = np.linspace(0, np.pi, 33)
    data = {"u": np.sin(x) * np.cos(3 * T[:, None]), "q": np.sin(x), "x": x, "t": T}
    data["u"] = noisy(data["u"] + 2 * np.sin(x))
    (signal,) = pdedsl.fit("u_tt = c^2*u_xx + s*q\ngiven q(x)\nu = 0 on boundary", data).signals
    assert signal.status == "ok" and covers(signal.coefficients["c"], 3) and covers(signal.coefficients["s"], 18)


def test_families_are_ranked_on_held_out_frames(tmp_path):
    right = "u_t = D*u_xx - k*u  # <script>\nu = 0 on boundary"
    result = fit([HEAT, right], noisy(heat(decay=1.0)), report=tmp_path / "fit.html")
    assert [entry["family"] for entry in result.ranking] == [right.partition("\n")[0], "u_t = D*u_xx"]
    page = (tmp_path / "fit.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/png" in page


def test_the_simulate_block_and_stored_truth_do_not_reach_the_fit():
    u = noisy(heat())
    misled = pdedsl.fit(HEAT + "\nsimulate:\n  D = 7", {"u": u, "t": T, "x": X, "D": np.array([7.0])})
    assert misled.values("D") == fit(HEAT, u).values("D")


def test_a_front_sharper_than_the_first_guess_suggests_is_resolved():
    """Scattered samples blur the front, so the first guess and its grid are far too coarse."""
    random, viscosity = np.random.default_rng(0), 0.003
    t, x = random.random(1500), random.uniform(-1, 1, 1500)
    front = noisy(0.5 - 0.5 * np.tanh((x - t / 2) / (4 * viscosity)))
    family = "u_t = nu*u_xx - u*u_x\nx in [-1, 1]\nu = 1 at x = -1\nu = 0 at x = 1\nu = where(x < 0, 1, 0) at t = 0"
    (signal,) = pdedsl.fit(family, pd.DataFrame({"t": t, "x": x, "u": front})[t > 0.15]).signals
    assert signal.status == "ok" and covers(signal.coefficients["nu"], viscosity)
