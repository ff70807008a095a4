"""Intervals where noise is strong beside what the data show. Signals are closed forms in cosines."""

import numpy as np
import pytest

import pdedsl

X, T, WAVES = (np.arange(32) + 0.5) / 3.2, np.linspace(0, 3, 31), np.arange(7) * np.pi / 10
ROD = "u_t = D*u_xx{}\nx in [0, 10]\nno flux on boundary\n{}"


def rods(count, noise, seed, D=0.2, k=0.0, source=0.0, frames=31):
    """The noisy data and the clean field of u_t = D*u_xx - k*u + s(x)."""
    random, rate = np.random.default_rng(seed), D * WAVES**2 + k + 1e-9
    start = random.standard_normal((count, 1, 7)) * np.exp(-(WAVES**2))
    steady = source * random.standard_normal((count, 1, 7)) * np.exp(-2 * WAVES**2) / rate
    u = (steady + (start - steady) * np.exp(-rate * T[:, None])) @ np.cos(np.outer(WAVES, X))
    noisy = (u + noise * random.standard_normal(u.shape))[:, :frames]
    return {"u": noisy, "t": T[:frames], "x": X}, u


def misses(result, name, truth):
    """By how many half-widths of its interval each signal's value is off."""
    found = [signal.coefficients[name] for signal in result.signals]
    return np.array([abs(each.value - truth) / (each.interval[1] - each.value) for each in found])


@pytest.mark.slow
def test_many_noisy_starts_do_not_bias_a_shared_diffusivity():
    result = pdedsl.fit(ROD.format("", "shared D"), rods(200, 0.35, 0, frames=10)[0])
    assert misses(result, "D", 0.2)[0] < 1.2


@pytest.mark.slow
def test_a_weakly_determined_diffusivity_beside_an_unknown_source_is_covered():
    result = pdedsl.fit(ROD.format(" - 0.4*u + s(x)", ""), rods(40, 0.15, 0, k=0.4, source=1)[0])
    assert np.mean(misses(result, "D", 0.2) < 1) > 0.9


def test_each_signals_own_source_does_not_bias_a_shared_diffusivity():
    family = ROD.format(" - 0.4*u + s(x)", "shared D\nunknown s(x)")
    result = pdedsl.fit(family, rods(60, 0.15, 0, k=0.4, source=1)[0])
    assert misses(result, "D", 0.2)[0] < 1.2 and abs(result.values("D")[0] - 0.2) < 0.025


def test_the_band_holds_what_noisy_training_left_open():
    covered = []
    for seed in range(8):
        model = pdedsl.train(ROD.format(" - k*u", "unknown D\nshared k"), rods(3, 0.1, seed, k=0.4)[0])
        data, truth = rods(5, 0.002, 10 + seed, k=0.4, frames=4)
        forecast = pdedsl.predict(model, data, until=3).forecast
        covered.append(np.mean((forecast["u_lower"].values <= truth) & (truth <= forecast["u_upper"].values)))
        assert (forecast["u_upper"] - forecast["u"]).mean() < 0.03
    assert np.mean(covered) > 0.8


def test_a_constant_that_trades_off_with_a_shared_one_stays_undetermined():
    model = pdedsl.train(ROD.format("*k", "unknown D\nshared k"), rods(6, 0.01, 0)[0])
    (signal,) = pdedsl.predict(model, rods(1, 0.01, 1)[0]).signals
    assert signal.status == "unidentifiable" and np.isnan(signal.coefficients["D"].value)


def test_shared_errors_that_hide_in_a_signals_noise_reach_its_band_and_what_is_derived():
    """Over so short a record a and b are nearly one rate, so they err together; and a forecast magnifies that."""
    random = np.random.default_rng(0)
    family = "lumped c\nc_t = -(a + b*t)*c\nc = c0 at t = 0\nshared a, b\nunknown c0\nrate = a + b/2\nflux = c0*a"
    t = np.linspace(0, 1, 25)
    c = random.uniform(1.5, 2.5, (9, 1)) * np.exp(-0.3 * t - 0.05 * t**2) + 0.01 * random.standard_normal((9, 25))
    c[-1, 6:] = np.nan
    joint = pdedsl.fit(family, {"c": c, "t": t}, until=5)
    alone = pdedsl.predict(pdedsl.train(family, {"c": c[:-1], "t": t}), {"c": c[-1:, :6], "t": t[:6]}, until=5)

    def widths(result):
        end = result.forecast.isel(signal=-1, t=-1)
        derived = [np.ptp(entry.interval) for entry in result.signals[-1].derived.values()]
        return np.array([float(end["c_upper"] - end["c_lower"]), *derived])

    assert (abs(np.log(widths(alone) / widths(joint))) < np.log(1.6)).all()
