"""Values at a place, integrals, lumped states and storing boundaries, against closed forms."""

import calibration
import numpy as np
import pandas as pd
import pytest
import torch
from fitting import holds, noisy
from scipy.integrate import solve_ivp
from scipy.special import erfcx

import pdedsl

SHEET = "c_t = D*c_xx\nx in [0, 1]\nc = 1 on boundary\nc = 0 at t = 0\nM = full*mean(c)\n"
# A plate of capacity 0.5 that starts hot, on a deep cold solid.
PLATE = "T_t = a*T_xx\nx in [0, inf]\n0.5*T_t = a*T_x at x = 0\nT = where(x <= 0, 1, 0) at t = 0\n"
HEATER = "u_t = D*u_xx - k*mean(u)\nx in [0, 1], 40 cells\nno flux on boundary\nM = integral(u)\nedge = u(x=1)\n"


def uptake(t, D):
    odd = (np.pi * np.arange(1, 2000, 2)) ** 2
    return np.where(t > 0, 1 - np.exp(-D * np.outer(t, odd)) @ (8 / odd), 0)


def test_a_mean_and_a_flux_are_simulated():
    text = SHEET + "J = -D*c_x(x=0)\nsimulate:\n  D = 0.1\n  full = 2\n  observe M\n  observe J"
    found = pdedsl.simulate(text)
    t, odd = found["t"].values[1:], (np.pi * np.arange(1, 200, 2)) ** 2
    assert found["M"].dims == ("signal", "t") and "c" not in found
    np.testing.assert_allclose(found["M"][0, 1:], 2 * uptake(t, 0.1), atol=3e-4)
    np.testing.assert_allclose(found["J"][0, 1:], 0.4 * np.exp(-0.1 * np.outer(t, odd)).sum(axis=1), rtol=1e-3)


def test_a_boundary_that_stores_heat():
    found = pdedsl.simulate(PLATE + "simulate:\n  a = 0.3\n  observe T at x = 0")
    np.testing.assert_allclose(found["T"][0, 1:, 0], erfcx(np.sqrt(0.3 * found["t"].values[1:]) / 0.5), atol=3e-4)


def test_a_mean_in_the_equation_drains_the_level_and_leaves_the_shape():
    found = pdedsl.simulate(HEATER + "u = 2 + cos(pi*x) at t = 0", set={"D": 0.1, "k": 1.5})
    t, x = found["t"].values[:, None], found["x"].values
    exact = 2 * np.exp(-1.5 * t) + np.exp(-0.1 * np.pi**2 * t) * np.cos(np.pi * x)
    np.testing.assert_allclose(found["u"][0], exact, atol=5e-4)


def test_the_torch_kernels_read_and_measure():
    kernels, x = pdedsl.kernels(HEATER), (torch.arange(40, dtype=torch.float64) + 0.5) / 40
    k = torch.tensor([1.5], dtype=torch.float64, requires_grad=True)
    frames = kernels.solve({"u": 2 + torch.cos(torch.pi * x)[None]}, [0, 0.2], {"D": 0.1, "k": k}, 5e-4)
    found = kernels.measure({"u": frames["u"][:, -1]}, 0.2, {"D": 0.1, "k": k})
    assert found["M"].item() == pytest.approx(2 * np.exp(-0.3), rel=1e-3)
    assert found["edge"].item() == pytest.approx(2 * np.exp(-0.3) - np.exp(-0.02 * np.pi**2), abs=2e-3)
    assert torch.autograd.grad(found["M"].sum(), k)[0].item() == pytest.approx(-0.4 * np.exp(-0.3), rel=1e-2)


def test_a_weight_is_fitted_without_a_place():
    t = np.linspace(0, 4, 60)
    result = pdedsl.fit(SHEET, pd.DataFrame({"t": t, "M": noisy(7 * uptake(t, 0.05), 0.02)}))
    (signal,) = result.signals
    assert signal.status == "ok" and holds(signal.coefficients["D"], 0.05) and holds(signal.coefficients["full"], 7)
    assert result.forecast["M"].dims == ("signal", "t") and result.forecast["c"].dims == ("signal", "t", "x")


def test_a_column_with_a_definitions_name_is_not_taken_for_the_field():
    t, x = np.linspace(0, 1, 30), np.array([0.2, 0.5, 0.7])
    text = "T_t = a*T_xx\nx in [0, 1]\nT = 0 on boundary\nT = sin(pi*x) at t = 0\nV = 0.4*T"
    V = noisy(0.4 * np.exp(-0.2 * np.pi**2 * t[:, None]) * np.sin(np.pi * x), 0.002)
    (signal,) = pdedsl.fit(text, {"t": t, "x": x, "V": V}).signals
    assert signal.status == "ok" and holds(signal.coefficients["a"], 0.2)


def test_lumped_states_alone_need_no_axis():
    text = "lumped A, B\nA_t = -k1*A\nB_t = k1*A - k2*B\nA = 1 at t = 0\nB = 0 at t = 0\nratio = k1/k2"
    t = np.linspace(0, 8, 50)
    B = solve_ivp(lambda _, y: [-2 * y[0], 2 * y[0] - 0.4 * y[1]], (0, 8), [1, 0], t_eval=t, rtol=1e-9).y[1]
    (signal,) = pdedsl.fit(text, pd.DataFrame({"t": t, "B": noisy(B, 0.005)})).signals
    assert signal.status == "ok" and holds(signal.coefficients["k1"], 2) and holds(signal.derived["ratio"], 5)


def test_frames_between_the_steps_are_as_accurate_as_those_on_them():
    text = "u_t = u_xx + where(t < 0.3, 5, 0)*sin(pi*x)\nx in [0, 1]\nt in [0, 1], 2001 frames\nu = 0 on boundary\n"
    found = pdedsl.simulate(text + "u = sin(3*pi*x) at t = 0", scheme="implicit")
    t, x, rate = found["t"].values[:, None], found["x"].values, np.pi**2
    heated = 5 / rate * (np.exp(-rate * (t - 0.3).clip(0)) - np.exp(-rate * t)) * np.sin(np.pi * x)
    np.testing.assert_allclose(found["u"][0], heated + np.exp(-9 * rate * t) * np.sin(3 * np.pi * x), atol=1e-4)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("M = c(0)", r"c\(x=0\)"),
        ("M = c(x=2)", "outside"),
        ("M = integral(c, q)", "axis"),
        ("lumped b\nb_t = -c", r"mean|integral|x="),
    ],
)
def test_a_mistaken_reading_gets_a_hint(lines, words):
    with pytest.raises(pdedsl.InputError, match=words):
        pdedsl.check(f"c_t = D*c_xx\nx in [0, 1]\n{lines}")


def test_a_mean_beside_a_round_operator_asks_for_the_shape():
    with pytest.raises(pdedsl.InputError, match="sphere"):
        pdedsl.check("c_t = D*(c_rr + 2/r*c_r)\nr in [0, 1]\nM = mean(c)")


def test_a_model_is_trained_on_a_weight_and_predicts_from_it(tmp_path):
    text = SHEET + "simulate:\n  D ~ uniform(0.2, 0.4)\n  full = 3\n  observe M"
    pdedsl.train(text, n=6, noise=0.01, context=0.9, output=tmp_path / "model")
    t = np.linspace(0, 1, 40)
    (signal,) = pdedsl.predict(tmp_path / "model", {"t": t, "M": noisy(3 * uptake(t, 0.3), 0.007)}).signals
    assert signal.status == "ok" and holds(signal.coefficients["D"], 0.3)


@pytest.mark.parametrize(
    ("seed", "status"), [(1018, "ok"), (1109, "ok"), (1165, "unidentifiable"), (1122, "ok"), (1185, "ok")]
)
@pytest.mark.slow
def test_a_second_minimum_or_a_plateau_hides_no_answer(seed, status):
    problem = calibration.draw(seed, "measured")
    (signal,) = pdedsl.fit(problem.text, problem.data).signals
    assert signal.status == status
    for name, truth in problem.truth.items():
        low, high = signal.coefficients[name].interval
        assert 0.95 * low < truth < high


@pytest.mark.parametrize("seed", [2, 3])
def test_a_record_that_never_bends_gives_no_diffusivity(seed):
    t = np.linspace(5, 150, 40)
    M = 0.12 * np.sqrt(0.05 * t / np.pi)
    (signal,) = pdedsl.fit("sorption", pd.DataFrame({"t": t, "M": noisy(M, 0.01 * M.std(), seed)})).signals
    assert signal.status == "unidentifiable" and np.isnan(signal.coefficients["D"].value)


def test_several_periods_of_an_oscillator_need_no_guess():
    t = np.linspace(0, 30, 40)

    def rate(_, y):
        return [y[0] * (0.9 - 0.05 * y[1]), y[1] * (0.02 * y[0] - 0.7)]

    H, L = noisy(solve_ivp(rate, (0, 30), [30, 4], t_eval=t, rtol=1e-9).y, 1)
    text = "lumped H, L\nH_t = H*(a - b*L)\nL_t = L*(d*H - c)\nH = 30 at t = 0\nL = 4 at t = 0"
    (signal,) = pdedsl.fit(text, pd.DataFrame({"t": t, "H": H, "L": L})).signals
    assert signal.status == "ok" and holds(signal.coefficients["a"], 0.9) and holds(signal.coefficients["d"], 0.02)
