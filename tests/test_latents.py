"""Fitted starts and measured boundaries must neither hide a fault nor invent one. Signals are closed forms."""

import numpy as np
import pytest
from fitting import noisy
from scipy.ndimage import gaussian_filter1d

import pdedsl

HOURS, DEPTHS, SOIL = np.arange(0, 72, 0.5), np.array([5.0, 10, 15, 20, 30]), 21.6
WALLS = "\nx in [0, 1]\nu = 0 on boundary"


def soil():
    waves = [(period, size, np.sqrt(np.pi / period / SOIL) * DEPTHS) for period, size in ((24, 8), (12, 2), (168, 3))]
    return 12 + sum(size * np.exp(-k) * np.sin(2 * np.pi * HOURS[:, None] / period - k) for period, size, k in waves)


def rod(t, x, sizes=(1, 0.5, 0.3), k=0.0):
    waves = np.pi * np.arange(1, len(sizes) + 1)
    return (sizes * np.exp(-(0.05 * waves**2 + k) * t[:, None])) @ np.sin(np.outer(waves, x))


def assert_found(signal, within, **truth):
    assert signal.status == "ok"
    for name, value in truth.items():
        found = signal.coefficients[name]
        half_width = (found.interval[1] - found.interval[0]) / 2
        assert abs(found.value - value) < 1.5 * half_width and half_width < within * value


@pytest.mark.parametrize("fault", ["gap", "pause", "clipped", "spikes", "small spikes"])
def test_the_other_sensors_say_what_an_unread_boundary_did(fault):
    T, kept = noisy(soil(), 0.05), np.ones(len(HOURS), bool)
    if fault == "gap":
        T[50:80, 0] = np.nan
    elif fault == "pause":
        kept[50:80] = False
    elif fault == "clipped":
        T = np.minimum(T, 17.5)
    else:
        T[[20, 61, 62, 100], [0, 4, 4, 0]] += 70 if fault == "spikes" else 3
    (signal,) = pdedsl.fit("T_t = D*T_xx", {"T": T[kept], "t": HOURS[kept], "x": DEPTHS}).signals
    assert_found(signal, 0.02, D=SOIL)


def test_each_signal_has_gaps_of_its_own():
    T = noisy(np.stack([soil()] * 3), 0.05)
    T[0, 50:80, 0] = T[2, 100:120, 4] = np.nan
    for signal in pdedsl.fit("T_t = D*T_xx", {"T": T, "t": HOURS, "x": DEPTHS}).signals:
        assert_found(signal, 0.02, D=SOIL)


@pytest.mark.parametrize("seed, sensors", [(2, 12), (3, 6)])
@pytest.mark.slow
def test_offsets_pass_neither_for_a_rough_start_nor_for_a_wrong_equation(seed, sensors):
    random, t, x = np.random.default_rng(seed), np.linspace(0, 2, 60), np.linspace(0.1, 0.8, sensors)
    u = rod(t, x) + 0.005 * random.normal(size=(60, sensors)) + 0.05 * random.normal(size=sensors)
    assert_found(pdedsl.fit("u_t = D*u_xx - k*u", {"u": u, "t": t, "x": x}).signals[0], 0.05, D=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_one_mode_cannot_tell_diffusion_from_a_loss(seed):
    t, x = np.linspace(0, 2, 30), np.linspace(0.1, 0.8, 8)
    data = {"u": noisy(rod(t, x, [1], k=0.3), 0.005, seed), "t": t, "x": x}
    (signal,) = pdedsl.fit("u_t = D*u_xx - k*u" + WALLS * (seed % 2), data).signals
    assert signal.status == "unidentifiable" and "they determine k" not in " ".join(signal.notes)


def test_a_tangent_is_not_named_as_a_combination():
    t, x = np.linspace(0, 2, 30), np.linspace(0.1, 0.8, 8)
    data = {"u": noisy(rod(t, x), 0.005, 2), "t": t, "x": x}
    (signal,) = pdedsl.fit("u_t = a*exp(-b/2.5)*u_xx" + WALLS, data).signals
    assert signal.notes == ("the data do not determine a, b separately",)


@pytest.mark.parametrize("domain", ["", "\nx in [-20, 45]\nno flux on boundary"])
def test_a_front_that_invades_an_unstable_state(domain):
    t, x = np.linspace(0, 10, 20), np.linspace(-10, 30, 40)
    u = (1 + np.exp((x - 5 / 6**0.5 * t[:, None]) / 6**0.5)) ** -2  # Ablowitz and Zeppetella's wave.
    (signal,) = pdedsl.fit("u_t = D*u_xx + g*u*(1 - u)" + domain, {"u": noisy(u, 0.02, 3), "t": t, "x": x}).signals
    assert_found(signal, 0.3, D=1, g=1)


@pytest.mark.parametrize("seed", [2, 6])
def test_a_pulse_as_narrow_as_the_sensors_spacing_is_no_noise(seed):
    t, x = np.linspace(0, 10, 12), np.linspace(0, 20, 15)
    variance = 0.5 + 0.1 * t[:, None]
    u = np.exp(-((x - 4 - 1.2 * t[:, None]) ** 2) / 2 / variance) / np.sqrt(variance)
    (signal,) = pdedsl.fit("u_t = D*u_xx - v*u_x", {"u": noisy(u, 0.01, seed), "t": t, "x": x}).signals
    assert_found(signal, 0.1, D=0.05, v=1.2)


def test_noise_that_is_blurred_within_a_few_independent_frames_is_the_instruments():
    t, x = np.linspace(0, 2, 8), np.linspace(0, 1, 60)
    u = rod(t, x) + gaussian_filter1d(noisy(np.zeros((8, 60)), 0.06), 2, axis=1)
    assert_found(pdedsl.fit("u_t = D*u_xx" + WALLS, {"u": u, "t": t, "x": x}).signals[0], 0.1, D=0.05)


def quenched(t, x):
    """A wall at 20 whose face is held at 80 from t = 0, with D = 1e-4."""
    waves = (np.arange(400)[:, None, None] + 0.5) * np.pi / 0.3
    series = (2 / 0.3 / waves * np.sin(waves * x) * np.exp(-1e-4 * waves**2 * t[:, None])).sum(axis=0)
    return np.where(t[:, None] > 0, 80 - 60 * series, 20)


def test_a_measured_boundary_may_step_between_two_frames():
    t, x = np.linspace(0, 800, 10), np.linspace(0, 0.3, 30)
    D = pdedsl.fit("T_t = D*T_xx", {"t": t, "x": x, "T": noisy(quenched(t, x), 0.3)}).signals[0].coefficients["D"]
    assert 0.9e-4 < D.interval[0] < 1e-4 < D.interval[1] < 1.1e-4


def test_a_sensor_that_drops_out_for_a_while_leaves_a_gap():
    t, x = np.linspace(5, 800, 160), np.linspace(0.03, 0.27, 4)
    T = noisy(quenched(t, x), 0.1)
    T[50:54, 1] = 0
    text = "T_t = D*T_xx\nx in [0, 0.3]\nT = 80 at x = 0\nT_x = 0 at x = 0.3\nT = 20 at t = 0"
    assert_found(pdedsl.fit(text, {"t": t, "x": x, "T": T}).signals[0], 0.005, D=1e-4)


def test_a_start_is_fitted_beyond_the_last_sensor_of_a_half_space():
    text = "T_t = D*T_xx\nx in [5, inf]\nT measured at x = 5"
    assert_found(pdedsl.fit(text, {"t": HOURS, "x": DEPTHS, "T": noisy(soil(), 0.05)}).signals[0], 0.03, D=SOIL)


def test_noisy_ends_of_a_steady_profile_are_fitted_with_the_rest():
    x, missed = np.linspace(5, 300, 50), 0
    for seed in range(8):
        c = 100 * np.exp(-x / 60) * noisy(np.ones(50), 0.1, seed)
        low, high = pdedsl.fit("c_xx = c/l^2", {"x": x, "c": c}).signals[0].coefficients["l"].interval
        missed += not 50 < low < 60 < high < 72
    assert missed <= 1
