"""Several files, priors, derived quantities, units, and what a fit leaves behind."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fitting import holds, noisy
from laboratory import closed_forms, draw
from scipy.optimize import curve_fit

import pdedsl
from pdedsl.language.load import catalogue

STORED = Path(__file__).parent / "stored"
BAR = Path(__file__).parents[1] / "examples" / "bar.csv"
ROD = "u_t = D*u_xx\nx in [0, 1]\nu = 0 on boundary\nu = sin(pi*x) at t = 0\n"
DECAY = "lumped b\nb_t = -k*b\nb = 1 at t = 0\n"
TIMES = np.linspace(0.05, 1, 30)


def rod(x=0.5, D=0.2, t=TIMES, seed=0):
    return noisy(np.exp(-D * np.pi**2 * t) * np.sin(np.pi * x), 0.003, seed)


def decay(k, t=TIMES, level=0.003):
    return pd.DataFrame({"t": t, "b": noisy(np.exp(-k * t), level)})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "fit.json"


@pytest.fixture(scope="module")
def fitted(saved):
    return pdedsl.fit(ROD + "half = log(2)/(pi^2*D)", {"t": TIMES, "x": [0.5], "u": rod()[:, None]}, save=saved)


def test_files_that_differ_in_a_coordinate_are_one_signal():
    for seed, x in enumerate((0.25, 0.6)):
        t = TIMES[seed :: seed + 1]
        np.savetxt(f"probe_{x}.txt", np.column_stack([t, rod(x, t=t, seed=seed)]))
    (signal,) = pdedsl.fit(ROD, "probe_{x}.txt").signals
    assert signal.status == "ok" and holds(signal.coefficients["D"], 0.2)


def test_runs_with_their_own_times_and_conditions_share_a_law():
    for kelvin in (300, 330, 360):
        k = 4e4 * np.exp(-3500 / kelvin)
        decay(k, TIMES * 2 / k).to_csv(f"run_{kelvin}K.csv", index=False)
    result = pdedsl.fit(DECAY + "k = A*exp(-E/Temp)\ngiven Temp\nshared A, E", "run_{Temp}K.csv")
    assert [(s.label, s.status) for s in result.signals] == [(f"run_{kelvin}K", "ok") for kelvin in (300, 330, 360)]
    assert holds(result.signals[0].coefficients["E"], 3500)
    assert holds(result.signals[2].derived["k"], 4e4 * np.exp(-3500 / 360))
    labels = [label.strip() for label, _ in result.rows()]
    assert labels.count("E") == 1 and labels.index("correlation") < labels.index("k")


def test_each_file_may_hold_another_quantity():
    whole = pd.DataFrame({"t": TIMES[::2], "M": 2 / np.pi * rod(t=TIMES[::2], seed=1)})
    probe = pd.DataFrame({"t": TIMES, "x": 0.3, "u": rod(0.3)})
    result = pdedsl.fit(ROD + "M = integral(u)\nshared D", [whole, probe])
    assert all(signal.status == "ok" and holds(signal.coefficients["D"], 0.2) for signal in result.signals)


def test_files_that_do_not_match_or_agree_are_named():
    with pytest.raises(pdedsl.InputError, match=r"well_\{x\}.csv: no file matches"):
        pdedsl.fit(ROD, "well_{x}.csv")
    decay(1).assign(q=1).to_csv("a.csv", index=False)
    decay(1).to_csv("b.csv", index=False)
    with pytest.raises(pdedsl.InputError, match=r"b.csv: .*q"):
        pdedsl.fit(DECAY.replace("-k", "-k*q") + "given q", ["a.csv", "b.csv"])


def test_set_fixes_an_unknown_and_gives_a_coordinate():
    text, data = ROD.replace("D*u_xx", "D*u_xx - k*u"), pd.DataFrame({"t": TIMES, "u": rod(0.4) * np.exp(-TIMES)})
    (signal,) = pdedsl.fit(text, data, set={"k": 1, "x": 0.4}, guess={"D": 30}).signals
    assert signal.status == "ok" and holds(signal.coefficients["D"], 0.2) and signal.coefficients["k"].value == 1


def test_a_prior_settles_what_the_data_leave_open():
    text = DECAY.replace("-k*b", "-(k + j)*b") + "prior j ~ normal(0.5, 0.05)"
    (signal,) = pdedsl.fit(text, decay(2)).signals
    k = signal.coefficients["k"]
    assert signal.status == "ok" and k.value == pytest.approx(1.5, abs=0.02)
    assert np.ptp(k.interval) == pytest.approx(2 * 1.96 * 0.05, rel=0.1)
    assert signal.correlation.names == ("k", "j") and signal.correlation.matrix[0, 1] < -0.98


def test_noise_in_proportion_uses_the_tail_and_a_gap_code_is_skipped():
    t = np.linspace(0.1, 6, 60)
    b = np.exp(-t) * noisy(np.ones(60), 0.04)
    b[[5, 20]] = -9999
    (signal,) = pdedsl.fit(DECAY, pd.DataFrame({"t": t, "b": b}), std="4%", gap=-9999).signals
    assert signal.status == "ok" and "proportional" in signal.noise and holds(signal.coefficients["k"], 1)
    assert np.ptp(signal.coefficients["k"].interval) == pytest.approx(2 * 1.96 * 0.04 / np.linalg.norm(t), rel=0.3)


def test_an_input_holds_its_first_value_before_its_first_sample():
    data = pd.DataFrame({"t": TIMES + 1, "q": 3.0, "b": noisy(1.5 - 0.5 * np.exp(-2 * (TIMES + 1)), 0.001)})
    result = pdedsl.fit(DECAY.replace("-k*b", "q(t) - k*b") + "given q(t)", data)
    assert holds(result.signals[0].coefficients["k"], 2) and any("first value" in note for note in result.notes)


def test_headings_alone_give_the_unit():
    D = pdedsl.fit("T_t = D*T_xx", BAR).signals[0].coefficients["D"]
    assert D.unit == "mm^2/s" and D.value == pytest.approx(35, rel=0.01)


@pytest.mark.parametrize(("time", "seconds", "place", "metres"), [("s", 1, "m", 1), ("min", 60, "mm", 1e-3)])
def test_stated_units_are_converted(time, seconds, place, metres):
    text = "u_t = D*u_xx\nx in [0, L]\nL = 10[cm]\nu = 0 on boundary\nu = sin(pi*x/L) at t = 0\nunknown D [cm^2/h]"
    data = pd.DataFrame({f"t [{time}]": TIMES * 3600 / seconds, f"x [{place}]": 0.03 / metres, "u": rod(0.3)})
    D = pdedsl.fit(text, data).signals[0].coefficients["D"]
    assert D.unit == "cm^2/h" and holds(D, 20)


def test_files_in_different_units_are_converted_to_the_first():
    hours = decay(2).rename(columns={"t": "t [h]"})
    minutes = decay(2).assign(t=60 * TIMES).rename(columns={"t": "t [min]"})
    result = pdedsl.fit(DECAY, [hours, minutes])
    assert all(s.coefficients["k"].unit == "1/h" and holds(s.coefficients["k"], 2) for s in result.signals)


def test_units_are_read_from_attributes_and_written_to_them():
    with h5py.File("decay.h5", "w") as file:
        file["t"], file["b"] = TIMES, decay(2)["b"]
        file["t"].attrs["units"], file["b"].attrs["units"] = np.bytes_("min"), "g"
    assert pdedsl.fit(DECAY, "decay.h5", output="fit.nc").signals[0].coefficients["k"].unit == "1/min"
    with xr.open_dataset("fit.nc") as forecast:
        assert forecast["b"].attrs["units"] == "g" and forecast["k_estimate"].attrs["units"] == "1/min"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("u_t = D*u_xx\nx in [0, 5[mm]]\nt in [0, 1[s]]\nunknown D [m/s]", r"(?s):1:.*`D\*u_xx` is in .* but `u_t`"),
        ("u_t = u_xx*exp(-E/T)\nT = 20[degC]", "degC.*exponential"),
        ("u_t = D*u_xx\nx in [0, 5[strides]]", "unknown unit 'strides'"),
    ],
)
def test_units_that_cannot_agree_are_located(text, words):
    with pytest.raises(pdedsl.InputError, match=words):
        pdedsl.check(text)


def test_a_family_without_units_refuses_none():
    data = decay(2).rename(columns={"t": "t [s]", "b": "b [g]"})
    assert holds(pdedsl.fit(DECAY.replace("-k*b", "-k*b*exp(0*t + b - b)"), data).signals[0].coefficients["k"], 2)


def test_a_derived_interval_follows_from_that_of_its_constant(fitted):
    record = fitted.to_json()["signals"][0]
    ends = np.log(2) / np.pi**2 / np.array(record["coefficients"]["D"]["interval"])
    np.testing.assert_allclose(record["derived"]["half"]["interval"], ends[::-1], rtol=2e-4)


def test_a_saved_fit_answers_what_if_with_its_band(fitted, saved):
    found = pdedsl.simulate(ROD.replace("sin(pi*x)", "sin(2*pi*x)"), from_=saved).isel(signal=0)
    D, near = fitted.signals[0].coefficients["D"], found.sel(t=0.2, x=0.25, method="nearest")
    exact = np.exp(-4 * np.pi**2 * np.array([D.value, *D.interval]) * near["t"].item()) * np.sin(
        2 * np.pi * near["x"].item()
    )
    np.testing.assert_allclose([near["u"], near["u_upper"], near["u_lower"]], exact, atol=1e-4)


def test_what_if_keeps_the_units_of_the_fit_and_draws_nothing():
    data = decay(2).assign(t=60 * TIMES).rename(columns={"t": "t [min]"})
    fit = pdedsl.fit(DECAY + "unknown k [1/h]", data)
    assert pdedsl.simulate(DECAY, from_=fit, until=60)["b"][0, -1] == pytest.approx(np.exp(-2), rel=0.02)
    with pytest.raises(pdedsl.InputError, match=r"does not hold the input q\(t\)"):
        pdedsl.simulate(DECAY.replace("-k*b", "q(t) - k*b") + "given q(t)", from_=fit)
    with pytest.raises(pdedsl.InputError, match="does not hold the start of b"):
        pdedsl.simulate("lumped b\nb_t = -k*b", from_=fit)


def test_a_unit_may_follow_the_braces_of_a_pattern():
    for minutes in (10, 20, 30, 45, 60):
        b = noisy(np.exp([-minutes / 30]), 0.003, minutes)
        np.savez(f"at_{minutes}min.npz", b=b)
    assert pdedsl.fit(DECAY + "unknown k [1/h]", "at_{t}min.npz").values("k")[0] == pytest.approx(2, rel=0.02)


def test_a_damaged_or_newer_fit_is_refused(fitted, saved):
    record = json.loads(saved.read_text())
    for text, words in [("{", "fit.json"), (json.dumps(record | {"format_version": 99}), "upgrade")]:
        Path("fit.json").write_text(text)
        with pytest.raises(pdedsl.InputError, match=words):
            pdedsl.simulate(ROD, from_="fit.json")


def test_a_fit_of_format_1_still_opens():
    found = pdedsl.simulate(DECAY, from_=STORED / "fit_1.json").isel(signal=0, t=-1)
    assert found["b_lower"] < np.exp(-2) < found["b_upper"] < found["b_lower"] + 0.005


def test_a_fit_of_format_2_keeps_its_map():
    plate = "-laplace(p) = f(x, y)\nx in [0, 1]\ny in [0, 1]\np = 0 on boundary"
    found = pdedsl.simulate(plate, from_=STORED / "fit_2.json").isel(signal=0).interp(x=0.5, y=0.5)
    assert found["p"] == pytest.approx(1, abs=0.015) and 0 < found["p_upper"] - found["p_lower"] < 0.05


def test_a_model_of_format_2_keeps_its_settings_and_units():
    data = decay(2, np.linspace(0, 1, 30)).assign(t=np.linspace(0, 60, 30)).rename(columns={"t": "t [min]"})
    k = pdedsl.predict(STORED / "model_2", data).signals[0].coefficients["k"]
    assert k.unit == "1/h" and holds(k, 1.5)


@pytest.mark.parametrize(("report", "begins"), [("fit.pdf", b"%PDF"), ("fit.svg", b"<?xml")])
def test_reports_and_tables_for_a_paper(report, begins):
    data = decay(2, np.geomspace(0.003, 2, 30)).rename(columns={"t": "t [s]"})
    table = "fit.csv" if report == "fit.pdf" else "fit.tex"
    k = pdedsl.fit(DECAY.replace("k", "k_1"), data, report=report, table=table).values("k_1")[0]
    assert Path(report).read_bytes().startswith(begins)
    if table == "fit.csv":
        assert pd.read_csv(table).loc[0, ["name", "value", "unit"]].tolist() == ["k_1", pytest.approx(k), "1/s"]
    else:
        assert r"k\_1" in Path(table).read_text() and "10^{-2}" in Path(report).read_text()


def test_a_fitted_function_is_written_on_the_datas_grid():
    data = pd.DataFrame({"t": TIMES, "b": noisy(1 + np.sin(3 * TIMES) / 3, 0.0005)})
    fit = pdedsl.fit(text := "lumped b\nb_t = q(t)\nb = 1 at t = 0", data, output="fit.csv")
    found = pd.read_csv("fit.csv")
    np.testing.assert_allclose(found["q_estimate"], np.cos(3 * TIMES), atol=0.06)
    statuses = [pdedsl.simulate(text, from_=fit, until=end)["signal_status"].item() for end in (1, 2)]
    assert statuses == ["ok", "out_of_range"]


def test_a_record_without_places_is_plotted():
    decay(2).rename(columns={"t": "t [s]", "b": "b [g]"}).to_csv("decay.csv", index=False)
    (axes,) = pdedsl.plot("decay.csv").axes
    assert (axes.get_xlabel(), axes.get_title()) == ("t [s]", "b [g]")


def test_signals_of_one_table_may_sample_an_input_at_their_own_times():
    fast, slow = (
        pd.DataFrame({"signal": name, "t": t, "q": q, "b": noisy(q / 2 + (1 - q / 2) * np.exp(-2 * t), 0.002)})
        for name, t, q in (("a", TIMES, 5.0), ("b", 1.37 * TIMES[::2], 0.5))
    )
    result = pdedsl.fit(DECAY.replace("-k*b", "q(t) - k*b") + "given q(t)\nshared k", pd.concat([fast, slow]))
    assert all(signal.status == "ok" and holds(signal.coefficients["k"], 2) for signal in result.signals)


def test_a_signal_that_breaks_a_shared_law_is_not_called_noisy():
    signals = pdedsl.fit(DECAY + "shared k", [decay(k) for k in (2, 2, 2, 1.85)]).signals
    assert [signal.status for signal in signals] == ["ok", "ok", "ok", "approximate"]


def test_many_short_files_pool_their_noise():
    t, random = np.array([0.1, 0.5, 1]), np.random.default_rng(3)
    files = [pd.DataFrame({"t": t, "b": random.normal(np.exp(-2 * t), 0.01)}) for _ in range(12)]
    signals = pdedsl.fit(DECAY.replace("b = 1", "b = b0") + "shared k\nunknown b0", files).signals
    slopes = np.column_stack([np.exp(-2 * t), t * np.exp(-2 * t)])
    width = 2 * 2.07 * 0.01 * np.sqrt(np.linalg.inv(slopes.T @ slopes)[1, 1] / 12)
    k = signals[0].coefficients["k"]
    assert {signal.status for signal in signals} == {"ok"} and holds(k, 2)
    assert np.ptp(k.interval) == pytest.approx(width, rel=0.3)


@pytest.mark.parametrize(("prior", "ends"), [("lognormal(10, 2)", (2.5, 40)), ("uniform(5, 15)", (5, 15))])
def test_a_prior_alone_gives_the_value_of_a_divisor(prior, ends):
    (signal,) = pdedsl.fit(DECAY.replace("-k", "-CL/V") + f"prior V ~ {prior}", decay(2)).signals
    assert signal.status == "ok" and signal.coefficients["CL"].value == pytest.approx(20, rel=0.03)
    assert signal.coefficients["V"].interval == pytest.approx(ends, rel=0.1)


def test_rates_that_swap_with_the_dose_are_a_tie():
    t = np.linspace(1, 12, 30)
    data = pd.DataFrame({"t": t, "B": noisy(6.25 * (np.exp(-0.1 * t) - np.exp(-0.5 * t)), 0.01)})
    (signal,) = pdedsl.fit("lumped A, B\nA_t = -k1*A\nB_t = k1*A - k2*B\nB = 0 at t = 0\nA = A0 at t = 0", data).signals
    doses = sorted([signal.coefficients["A0"].value, *(other["A0"] for other in signal.alternatives)])
    assert signal.status == "unidentifiable" and doses == pytest.approx([5, 25], rel=0.03)


@pytest.mark.parametrize(
    ("time", "hours", "amount", "pascals"),
    [("time_min", 1 / 60, "KPa", 1e3), ("Time in hours", 1, "mTorr", 0.13332), ("T [SEC.]", 1 / 3600, "bar", 1e5)],
)
def test_headings_as_people_write_them(time, hours, amount, pascals):
    data = decay(2).assign(t=TIMES / hours).rename(columns={"t": time, "b": f"b ({amount})"})
    result = pdedsl.fit(DECAY.replace("b = 1", "b = b0") + "unknown k [1/h], b0 [Pa]", data)
    assert holds(result.signals[0].coefficients["k"], 2) and holds(result.signals[0].coefficients["b0"], pascals)


def test_a_unit_that_is_needed_is_never_guessed():
    text, hours = DECAY.replace("b = 1", "b = 1[g/kg]"), decay(2).rename(columns={"t": "t [h]"})
    with pytest.raises(pdedsl.InputError, match="'g/100g', which is no known unit"):
        pdedsl.fit(text, hours.rename(columns={"b": "b (g/100g)"}))
    with pytest.raises(pdedsl.InputError, match=r"data\[1\]: t has no unit here"):
        pdedsl.fit(text, [hours, decay(2)])
    sensors = pd.DataFrame({"t": TIMES, "u@0.3 (degC)": rod(0.3), "u@0.6 (K)": rod(0.6) + 273.15})
    with pytest.raises(pdedsl.InputError, match="mix the units"):
        pdedsl.fit(ROD, sensors)


def test_temperatures_their_differences_and_their_spread():
    text = "lumped T\nT_t = -k*(T - Ta)\nT = T0 at t = 0\nunknown k, Ta [K], T0 [K]\ndrop = T0 - Ta\n"
    data = pd.DataFrame({"t (min)": TIMES, "T (C)": noisy(20 + 60 * np.exp(-0.3 * TIMES), 0.1)})
    (signal,) = pdedsl.fit(text + "prior Ta ~ normal(20[degC], 0.09[degF])", data).signals
    assert signal.coefficients["Ta"].interval == pytest.approx((293.05, 293.25), abs=0.02)
    assert signal.derived["drop"].unit == "K" and holds(signal.derived["drop"], 60)


def test_a_hidden_field_takes_the_unit_of_the_data():
    truth, (table,) = draw("finite_bath", 0)
    (signal,) = pdedsl.fit(catalogue()["finite_bath"].replace("300[mm^3]", "0.3[mL]"), table).signals
    assert all(holds(signal.coefficients[name], value) for name, value in truth.items())


def test_what_if_converts_values_whose_unit_is_not_certain():
    text = catalogue()["pumping_test"].replace("T [m^2/d], S, c [d]", "T, S, c")
    truth, (table,) = draw("pumping_test", 0)
    fit = pdedsl.fit(text, table.assign(**{"t [min]": 1440 * table["t [d]"]}).drop(columns="t [d]"))
    found = pdedsl.simulate(catalogue()["pumping_test"].replace("800[m^3/d]", "9.259[L/s]"), from_=fit)
    assert found["s"][0, -1, -1] == pytest.approx(closed_forms.pumping_test(np.ones(1), 90, **truth)[0], rel=0.01)


def test_the_truth_and_until_are_in_the_units_of_the_data():
    data = pd.DataFrame(
        {"t [min]": np.linspace(0, 60, 30), "b": decay(2, np.linspace(0, 1, 30))["b"], "k [1/min]": 0.025}
    )
    assert pdedsl.evaluate(STORED / "model_2", data).parameter_mse < 1e-3
    forecast = pdedsl.predict(STORED / "model_2", data, until=120, output="ahead.csv").forecast
    assert "t [h]" in pd.read_csv("ahead.csv")
    assert forecast["t"].attrs["units"] == "h" and forecast["t"][-1] == pytest.approx(2)


def test_arrhenius_law_over_a_narrow_range_has_the_intervals_of_its_logarithmic_form():
    t, kelvins = np.linspace(0, 10, 20), np.array([321.0, 323, 325])

    def curves(_, log_rate, E):
        return np.exp(-np.outer(np.exp(log_rate - E * (1 / kelvins - 1 / 298)), t)).ravel()

    b = noisy(curves(None, -3.5, 7200), 0.06, 1)
    best, covariance = curve_fit(curves, None, b, [-3.5, 7200], np.full(60, 0.06), absolute_sigma=True)
    ends = best[:, None] + 1.96 * np.sqrt(np.diag(covariance))[:, None] * [-1, 1]
    text = DECAY + "k = A*exp(-E/Temp)\nk25 = A*exp(-E/298)\ngiven Temp\nshared A, E"
    files = [pd.DataFrame({"t": t, "Temp": at, "b": own}) for at, own in zip(kelvins, b.reshape(3, -1), strict=True)]
    signal = pdedsl.fit(text, files, std=0.06).signals[0]
    assert signal.coefficients["E"].interval == pytest.approx(ends[1], abs=0.1 * np.ptp(ends[1]))
    assert np.log(signal.derived["k25"].interval) == pytest.approx(ends[0], abs=0.15 * np.ptp(ends[0]))


def test_a_stopwatch_and_a_column_of_percentages():
    minutes = np.arange(30) / 3
    b = np.exp(-0.3 * minutes) * noisy(np.ones(30), 0.02)
    data = pd.DataFrame(
        {"time (mm:ss)": [f"{k // 3:02}:{20 * (k % 3):02}" for k in range(30)], "b (mM)": b, "CV (%)": 2}
    )
    k = pdedsl.fit(DECAY + "unknown k [1/min]", data, std="CV (%)").signals[0].coefficients["k"]
    assert holds(k, 0.3) and np.ptp(k.interval) == pytest.approx(2 * 1.96 * 0.02 / np.linalg.norm(minutes), rel=0.1)
