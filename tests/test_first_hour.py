"""Problems from other sciences, in their own units, with data from closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import exp1

import pdedsl

CABLE = "tau*V_t = lambda^2*V_xx - (V - E)\nx in [0, 1000]\nV_x = -0.04 at x = 0\nV_x = 0 at x = 1000\nV = E at t = 0"
WELL = (
    "S*s_t = T*(s_rr + s_r/r)\nr in [0.15, 2000]{}\ns = 0 at t = 0\n2*pi*r*T*s_r = -0.8 at r = 0.15\ns = 0 at r = 2000"
)


def neurons(count, seed, rest=-65.0, frames=41):
    """A current step into a sealed cable, by its cosine series."""
    random, x, t = np.random.default_rng(seed), np.array([0, 150, 300, 500, 800.0]), np.arange(float(frames))
    lengths, times, waves = (
        random.uniform(300, 600, count),
        random.uniform(10, 25, count),
        np.arange(1500) * np.pi / 1000,
    )
    signals = []
    for length, time in zip(lengths, times, strict=True):
        rates = 1 + (waves * length) ** 2
        fading = np.exp(-np.outer(t, rates) / time) * (2 - (waves == 0)) / rates @ np.cos(np.outer(waves, x))
        signals.append(
            (t > 0)[:, None]
            * (length * np.cosh((1000 - x) / length) / np.sinh(1000 / length) - length**2 / 1000 * fading)
        )
    return {"V": rest + 0.04 * np.array(signals) + random.normal(0, 0.2, (count, frames, 5)), "x": x, "t": t}, times


@pytest.fixture(scope="module")
def pumping():
    """Theis's drawdown for T = 0.2 and S = 2e-4, at times that are spaced by their logarithm."""
    t, r = (values.ravel() for values in np.meshgrid(np.geomspace(0.5, 240, 30), [10.0, 30, 60, 120]))
    drawdown = exp1(r**2 * 2e-4 / (0.8 * t)) / np.pi + np.random.default_rng(0).normal(0, 0.005, len(t))
    return pd.DataFrame({"Time (min)": t, "r (m)": r, "s (m)": drawdown})


def test_signals_with_a_large_offset_are_all_fitted_in_a_batch():
    data, times = neurons(40, 5)
    result = pdedsl.fit(CABLE, data)
    assert sum(signal.status == "ok" for signal in result.signals) >= 39
    np.testing.assert_allclose(result.values("tau"), times, rtol=0.15)


def test_a_constant_that_never_varied_in_training_can_still_differ():
    model = pdedsl.train(CABLE, neurons(24, 1)[0])
    (signal,) = pdedsl.predict(model, neurons(1, 2, rest=-65.3, frames=16)[0]).signals
    low, high = signal.coefficients["E"].interval
    assert signal.status == "ok" and low - 0.03 < -65.3 < high + 0.03 and "unlike" in signal.notes[-1]


def test_a_domain_in_other_units_than_the_data_is_refused():
    with pytest.raises(pdedsl.InputError, match="same units"):
        pdedsl.fit(CABLE.replace("1000", "1"), neurons(1, 0)[0])


def test_a_narrow_well_is_fitted_on_the_automatic_grid(pumping):
    (signal,) = pdedsl.fit(WELL.format(""), pumping).signals
    assert signal.status == "ok"
    assert [signal.coefficients[name].value for name in "TS"] == pytest.approx([0.2, 2e-4], rel=0.01)


def test_a_grid_that_the_data_do_not_come_from_gives_way_to_the_equation(pumping):
    result = pdedsl.fit(WELL.format(", 100 cells"), pumping)
    assert result.signals[0].status == "ok" and "converged equation" in result.notes[-1]
    assert [result.values(name)[0] for name in "TS"] == pytest.approx([0.2, 2e-4], rel=0.01)
    with pytest.raises(pdedsl.InputError, match="201 cells"):
        pdedsl.check(WELL.format(", 201 points"))


def test_a_measured_boundary_follows_crowded_early_frames(pumping):
    (signal,) = pdedsl.fit("s_t = D*(s_rr + s_r/r)", pumping).signals
    assert signal.status == "ok" and not signal.notes and signal.rms_misfit < 0.006


def test_a_forecast_into_states_that_were_never_seen_is_out_of_range():
    family = "u_t = 0.1*u_xx + growth(u)\nx in [0, 10]\nt in [0, 1], 21 frames\nno flux on boundary\nsimulate:\n"
    data = pdedsl.simulate(family + "  growth(u) = u*(1 - u)\n  u ~ gp(length=1, min=0, max=0.1)", noise=0.01)
    near, far = (pdedsl.fit(family, data, until=until).signals[0] for until in (1.1, 5))
    assert (near.status, far.status) == ("ok", "out_of_range") and "extrapolates" in far.notes[-1]


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_a_forecast_at_one_sensor_can_be_plotted_without_its_family(tmp_path, suffix):
    family = "c_t = D*c_aa\na in [0, 1]\nc = 0 on boundary\nc = sin(pi*a) at t = 0"
    data = pd.DataFrame({"t": (t := np.linspace(0, 1, 9)), "a": 0.5, "c": np.exp(-t)})
    pdedsl.fit(family, data, output=tmp_path / f"forecast{suffix}")
    (panel,) = pdedsl.plot(tmp_path / f"forecast{suffix}").axes
    assert panel.lines[0].get_label() == "a = 0.5" and len(panel.collections) == 1
    np.testing.assert_allclose(panel.lines[0].get_ydata(), np.exp(-t), atol=1e-3)


def test_ordinary_slips_are_named(tmp_path, pumping):
    pumping.to_csv(tmp_path / "well.csv")
    for swapped in (pumping, tmp_path / "well.csv"):
        with pytest.raises(pdedsl.InputError, match="comes first"):
            pdedsl.fit(swapped, "heat")
    with pytest.raises(pdedsl.InputError, match="did you mean 'tau'"):
        pdedsl.fit(CABLE, neurons(1, 0)[0]).values("Tau")


def test_results_name_the_samples_of_a_table(tmp_path):
    x, t, rates = np.linspace(0, 1, 21), np.linspace(0, 1, 11), {"wet": 0.2, "=dry": 0.05}
    rows = [
        (name, time, place, np.sin(np.pi * place) * np.exp(-rate * np.pi**2 * time))
        for name, rate in rates.items()
        for time in t
        for place in x
    ]
    pd.DataFrame(rows, columns=["signal", "t", "x", "u"]).to_csv(tmp_path / "data.csv", index=False)
    family = "u_t = D*u_xx\nu = 0 on boundary"
    result = pdedsl.fit(family, tmp_path / "data.csv", output=tmp_path / "forecast.csv")
    found = {entry["label"]: entry["coefficients"]["D"]["value"] for entry in result.to_json()["signals"]}
    assert found == pytest.approx(rates, rel=1e-3)
    assert "signal 1 (wet)" in str(result)
    assert set(pd.read_csv(tmp_path / "forecast.csv")["signal_label"]) == {"wet", "'=dry"}
    assert pdedsl.plot(tmp_path / "forecast.csv").axes
    for source in (result, result.forecast, tmp_path / "data.csv"):
        assert pdedsl.plot(source, signal="wet").get_suptitle() == "signal 1 of 2"
    unnamed = pd.read_csv(tmp_path / "data.csv").rename(columns={"signal": "batch"})
    with pytest.raises(pdedsl.InputError, match="--map 'signal=batch'"):
        pdedsl.fit(family, unnamed)
    noise = np.random.default_rng(0).normal(0, 0.2, len(unnamed))
    repeats = unnamed.assign(u=np.tile(unnamed["u"][: len(unnamed) // 2], 2) + noise)
    assert len(pdedsl.fit(family, repeats).signals) == 1


def test_intervals_hold_the_uncertainty_of_shared_unknowns():
    """One wave decays at D*pi^2 + k, so a new signal knows its k only as well as training knew D."""
    random, x, t = np.random.default_rng(0), np.linspace(0, 1, 21), np.linspace(0, 1, 21)[:, None]

    def signals(rates, second, noise):
        waves = ((1, 1.0), (2, second))
        u = [
            sum(w * np.exp(-(0.05 * (n * np.pi) ** 2 + k) * t) * np.sin(n * np.pi * x) for n, w in waves) for k in rates
        ]
        return {"u": u + noise * random.standard_normal((len(rates), 21, 21)), "t": t[:, 0], "x": x}

    model = pdedsl.train(
        "u_t = D*u_xx - k*u\nu = 0 on boundary\nshared D\nunknown k", data=signals([0.2, 0.5, 0.8], 0.2, 0.02)
    )
    (signal,) = pdedsl.predict(model, signals([0.4], 0.0, 0.001)).signals
    D, k = (np.ptp(signal.coefficients[name].interval) for name in "Dk")
    assert signal.status == "ok" and k == pytest.approx(np.pi**2 * D, rel=0.3)


def test_a_threshold_is_fitted():
    t, x = np.linspace(0, 1, 41), np.linspace(0, 1, 6)
    u = np.minimum(t, 0.43 + 0.3 * (t - 0.43))[:, None] + 0.003 * np.random.default_rng(0).standard_normal((41, 6))
    family = "u_t = 0.1*u_xx + where(u > level, slow, 1)\nx in [0, 1]\nno flux on boundary\nu = 0 at t = 0"
    result = pdedsl.fit(family, {"u": u, "t": t, "x": x})
    assert result.signals[0].status == "ok"
    assert (result.values("level")[0], result.values("slow")[0]) == pytest.approx((0.43, 0.3), abs=0.01)
