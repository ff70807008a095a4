"""Each kind of noise is named, and the answer holds under it. The signal is a closed form."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import pdedsl

D, K = 0.02, 0.5
T, X = np.linspace(0.05, 4, 60), np.linspace(0.04, 0.96, 24)
FAMILY = "u_t = D*u_xx - k*u\nx in [0, 1]\nu = 0 on boundary\nu = 100*sin(pi*x) + 60*sin(3*pi*x) at t = 0"
CLEAN = sum(
    size * np.exp(-(D * wave**2 + K) * T[:, None]) * np.sin(wave * X) for size, wave in ((100, np.pi), (60, 3 * np.pi))
)

KINDS = {
    "white, ": lambda white, random: CLEAN + white,
    "proportional, ": lambda white, random: CLEAN * (1 + 0.05 * white),
    "counts": lambda white, random: random.poisson(CLEAN / 10) * 10.0,
    "clipped at 60": lambda white, random: np.minimum(CLEAN + white, 60),
    "clipped at 12": lambda white, random: np.maximum(CLEAN + white, 12),
    "correlated in time": lambda white, random: CLEAN + lfilter([0.6], [1, -0.8], white, axis=0),
    "correlated in space": lambda white, random: CLEAN + 2 * gaussian_filter1d(white, 1.2, axis=1),
    "an offset for each sensor": lambda white, random: CLEAN + white + 2 * random.standard_normal(len(X)),
    "a gain for each frame": lambda white, random: CLEAN * random.normal(1, 0.05, (len(T), 1)) + white,
    "outliers": lambda white, random: CLEAN + white + 80 * (random.random(CLEAN.shape) < 0.02),
}


def fitted(kind, family=FAMILY):
    random = np.random.default_rng(0)
    u = KINDS[kind](random.standard_normal(CLEAN.shape), random)
    return pdedsl.fit(family, {"u": u, "t": T, "x": X}).signals[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_noise_is_named_and_the_truth_is_found(kind):
    signal = fitted(kind)
    assert signal.status == "ok" and kind in signal.noise
    for name, truth in (("D", D), ("k", K)):
        found = signal.coefficients[name]
        half_width = (found.interval[1] - found.interval[0]) / 2
        assert abs(found.value - truth) < 1.5 * half_width < 0.4 * truth


@pytest.mark.parametrize("kind", KINDS)
def test_no_noise_swallows_a_missing_loss(kind):
    assert fitted(kind, FAMILY.replace(" - k*u", "")).status in ("approximate", "misfit")


def test_a_long_clean_log_has_no_outliers():
    t = np.linspace(0.001, 4, 6000)
    u = np.exp(-(D * np.pi**2) * t) + 0.01 * np.random.default_rng(0).standard_normal(len(t))
    family = "u_t = D*u_xx\nx in [0, 1]\nu = 0 on boundary\nu = sin(pi*x) at t = 0"
    (signal,) = pdedsl.fit(family, {"u": u[:, None], "t": t, "x": [0.5]}).signals
    assert (signal.status, signal.noise, signal.notes) == ("ok", "white, 0.01", ())


def test_counts_that_grow_by_five_decades_are_weighed_though_their_noise_is_slight():
    t, x, waves = np.linspace(0, 8, 20), np.linspace(0.05, 0.95, 10), np.pi * np.arange(1, 4)
    u = ([20, 10, 6] * np.exp((2 - 0.05 * waves**2) * t[:, None])) @ np.sin(np.outer(waves, x))
    data = {"u": np.random.default_rng(11).poisson(u) * 1.0, "t": t, "x": x}
    (signal,) = pdedsl.fit("u_t = D*u_xx + g*u\nx in [0, 1]\nu = 0 on boundary", data).signals
    low, high = signal.coefficients["D"].interval
    assert (signal.status, signal.noise) == ("ok", "counts") and 0.02 < low < 0.05 < high < 0.15


def test_a_function_is_not_reported_where_only_outliers_went():
    signal = fitted("outliers", FAMILY.replace("k*u", "f(u)"))
    assert signal.coefficients["f"].at[0][-1] == pytest.approx(CLEAN.max(), abs=4)


DECAY = "lumped b\nb_t = -k*b\nb = b0 at t = 0"
RELAXING = "lumped T\nT_t = -k*(T - Ta)\nT = T0 at t = 0"


def errors(result, name, truth):
    """In half-widths of each signal's interval, and those half-widths."""
    ends = np.array([signal.coefficients[name].interval for signal in result.signals])
    widths = np.diff(ends)[:, 0] / 2
    return (ends.mean(axis=1) - truth) / widths, widths


def test_a_short_decay_does_not_hide_its_proportional_noise():
    t = np.linspace(0, 35, 10)
    b = 1e7 * np.exp(-t / 5) * np.random.default_rng(0).normal(1, 0.05, (10, 10))
    off, widths = errors(pdedsl.fit(DECAY, {"b": b, "t": t}), "b0", 1e7)
    assert np.mean(abs(off) < 1) >= 0.8 and np.median(widths) < 1e6


@pytest.mark.parametrize("zeros", [2, 12])
def test_zeros_under_a_stated_share_lie_below_a_limit_of_detection(zeros):
    t = np.linspace(0, 50, 26)
    b = 12 * np.exp(-t / 7) * np.random.default_rng(0).normal(1, 0.05, (6, 26))
    b[:, -zeros:] = 0
    result = pdedsl.fit(DECAY, {"b": b, "t": t}, std="5%")
    assert all(signal.status == "ok" and "clipped at 0" in signal.noise for signal in result.signals)
    assert result.values("b0") == pytest.approx(12, rel=0.08)


def test_a_plateau_between_two_last_digits_is_found():
    random, t = np.random.default_rng(0), np.linspace(0, 100, 401)
    rest = random.uniform(0.25, 0.75, 4)
    T = np.round(2 * random.normal(rest[:, None] + 12 * np.exp(-t / 7), 0.02)) / 2
    result = pdedsl.fit(RELAXING, {"T": T, "t": t})
    assert all(signal.status == "ok" and "rounded to 0.5" in signal.noise for signal in result.signals)
    assert result.values("Ta") == pytest.approx(rest, abs=0.05)


def test_the_roots_of_counts_do_not_pull_a_background_down():
    t = np.linspace(0, 50, 201)
    counts = 1.0 * np.random.default_rng(0).poisson(10 + 60 * np.exp(-t / 7), (4, 201))
    result = pdedsl.fit(RELAXING, {"T": counts, "sd": np.sqrt(counts), "t": t}, std="sd")
    assert {signal.status for signal in result.signals} == {"ok"}
    assert result.values("Ta").mean() == pytest.approx(10, abs=0.35)


def test_duplicates_that_agree_by_chance_do_not_decide_the_fit():
    t = np.linspace(0, 40, 15)
    T = np.random.default_rng(0).normal(0.3 + 12 * np.exp(-t / 7), 0.2, (2, 12, 15))
    result = pdedsl.fit(RELAXING, {"T": T.mean(axis=0), "sd": T.std(axis=0, ddof=1), "t": t}, std="sd")
    off, widths = errors(result, "Ta", 0.3)
    assert np.mean(abs(off) < 1) >= 0.9 and np.median(widths) < 0.2
