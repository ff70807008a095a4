"""Starts and coefficients at the data's own resolution, on data from separate solvers."""

import numpy as np
import pytest
from movies import boxes, rings
from scipy.integrate import solve_ivp

import pdedsl
from pdedsl.estimate.optimise.krylov import solve_together


def misses(signal, truth):
    """In half-widths."""
    return [
        2 * (signal.coefficients[name].value - truth[name]) / np.ptp(signal.coefficients[name].interval)
        for name in truth
    ]


def test_conjugate_gradients_solve_each_row_and_teach_the_next_solve():
    random, products = np.random.default_rng(0), []
    root = random.normal(size=(20, 200))
    matrix, rhs = root.T @ root + np.eye(200), random.normal(size=(3, 200))

    def times(directions):
        products.append(len(directions))
        return directions @ matrix

    solutions, explored = solve_together(times, lambda r: r, rhs, rhs[:0], np.full(3, 1e-12), np.zeros(3), 200)
    assert solutions == pytest.approx(np.linalg.solve(matrix, rhs.T).T, abs=1e-6) and sum(products) < 40
    assert explored.improving(lambda r: r)(rhs) == pytest.approx(solutions, abs=1e-6)


def test_a_rough_start_under_heavy_noise_biases_no_constant():
    cases = [boxes.decay(seed, count=32, frames=8, noise=0.4) for seed in range(6)]
    result = pdedsl.fit(
        cases[0].text, cases[0].data | {"u": np.array([case.data["u"] for case in cases])}, axes="signal,t,x,y"
    )
    assert [signal.status for signal in result.signals] == ["ok"] * 6
    errors = np.array([misses(signal, case.truth) for signal, case in zip(result.signals, cases, strict=True)])
    assert abs(errors.mean(axis=0)).max() < 0.5 and 0.2 < errors.std() < 0.8


def test_the_band_of_a_forecast_holds_the_doubt_of_a_rough_start():
    case, clean = (boxes.decay(0, count=32, frames=8, noise=noise) for noise in (0.4, 0))
    forecast = pdedsl.fit(case.text, case.data, axes="t,x,y").forecast
    assert (
        0.9
        < np.mean((forecast["u_lower"].values <= clean.data["u"]) & (clean.data["u"] <= forecast["u_upper"].values))
        < 0.995
    )


@pytest.mark.parametrize(("make", "name", "error"), [(boxes.defect, "k", 0.08), (boxes.darcy, "a", 0.3)])
def test_a_map_with_edges_lies_in_its_band(make, name, error):
    case = make(0, count=32, noise=0.02)
    result = pdedsl.fit(case.text, case.data, axes="t,x,y" if "t" in case.data else "x,y")
    found, truth = result.forecast, case.truth[name]
    value, low, high = (found[f"{name}_estimate{end}"].values[0] for end in ("", "_lower", "_upper"))
    assert result.signals[0].status == "ok" and np.linalg.norm(value - truth) < error * np.linalg.norm(truth)
    assert np.mean((low <= truth) & (truth <= high)) > 0.9 and np.median((high - low) / truth) < 4 * error
    if "t" in case.data:
        again = pdedsl.simulate(case.text + "t in [0, 1], 20 frames", from_=result).interp(x=0.5, y=0.5).isel(t=-1)
        assert (
            again["u_lower"] < found["u"].interp(x=0.5, y=0.5).isel(t=-1) < again["u_upper"] < again["u_lower"] + 0.05
        )


def test_a_start_that_only_later_frames_show_is_no_error_of_the_equation():
    x, k, random = np.arange(24) / 24, 2 * np.pi * np.fft.fftfreq(24, 1 / 24), np.random.default_rng(0)
    squares = np.add.outer(k**2, k**2)
    waves = np.fft.fft2(random.normal(size=(24, 24))) * np.exp(-1e-3 * squares)
    waves = np.fft.fft2(0.2 + 0.06 * np.fft.ifft2(waves).real / np.fft.ifft2(waves).real.std())

    def growth(waves):
        return np.fft.fft2(3 * np.fft.ifft2(waves) * (1 - np.fft.ifft2(waves)))

    u = np.fft.ifft2(rings.evolve(waves, -2e-3 * squares, growth, 0.05, 20, 5)).real
    data = {"u": u + 0.1 * random.normal(size=u.shape), "t": 0.05 * np.arange(20), "x": x, "y": x}
    (signal,) = pdedsl.fit(f"u_t = D*laplace(u) + r*u*(1 - u)\n{boxes.BOX}periodic x, y", data).signals
    assert signal.status == "ok" and max(map(abs, misses(signal, {"D": 2e-3, "r": 3}))) < 1.2


@pytest.mark.slow
def test_a_drum_with_a_rough_start():
    x, t, random = boxes.centres(20), np.linspace(0, 0.6, 12), np.random.default_rng(0)
    k, sines = np.pi * np.hypot.outer(*[np.arange(1, 21)] * 2), np.sin(np.pi * np.outer(x, np.arange(1, 21)))
    amplitudes = random.normal(size=(20, 20)) / (1 + (k / 30) ** 4)
    u = np.array([sines @ (amplitudes * np.cos(0.5 * k * time)) @ sines.T for time in t])
    data = {"u": u + 0.05 * u.std() * random.normal(size=u.shape), "t": t, "x": x, "y": x}
    text = f"u_tt = c*laplace(u)\n{boxes.BOX}u = 0 on boundary\nu_t = 0 at t = 0"
    (signal,) = pdedsl.fit(text, data).signals
    assert signal.status == "ok" and abs(misses(signal, {"c": 0.25})[0]) < 1.2
    assert np.ptp(signal.coefficients["c"].interval) < 1e-3


def test_dead_pixels_and_the_noise_of_a_cameras_lines():
    case = boxes.decay(0, count=32, frames=8, noise=0.2)
    u = case.data["u"] + 0.05 * np.random.default_rng(0).normal(size=(8, 32, 1))
    u[:, [3, 17, 20], [9, 9, 30]], u[5] = 0.7, np.nan
    result = pdedsl.fit(case.text, case.data | {"u": u}, axes="t,x,y")
    (signal,) = result.signals
    assert signal.status == "ok" and max(map(abs, misses(signal, case.truth))) < 1.2
    assert "an offset for each row" in signal.noise and any("3 of the sensors" in note for note in result.notes)


@pytest.mark.parametrize("seed", [6, 8])
def test_waves_that_are_mere_noise_tell_nothing_of_dispersion(seed):
    case = rings.kdv(seed, count=128)
    (signal,) = pdedsl.fit(case.text, case.data).signals
    assert signal.status == "ok" and max(map(abs, misses(signal, case.truth))) < 1.3
    assert np.ptp(signal.coefficients["d"].interval) < 0.06 * case.truth["d"]


def chaos(forcing, noise):
    x, k = np.arange(64) * 36 / 64, 2 * np.pi * np.arange(33) / 36
    first, times = np.fft.rfft(np.cos(np.pi * x / 6) + np.random.default_rng(0).normal(size=64)), iter(np.arange(1e5))

    def others(waves):
        # The four stages of a step are taken at its start, twice at its middle, and at its end.
        step, stage = divmod(next(times), 4)
        push = forcing * np.sin(0.1 * (step + (stage + 1) // 2 / 2) / 5) * np.cos(np.pi * x / 6)
        return np.fft.rfft(push) - 0.5j * k * np.fft.rfft(np.fft.irfft(waves) ** 2)

    u = np.fft.irfft(rings.evolve(first, k**2 - k**4, others, 0.5, 240, 5))[40:]
    return {
        "u": u + noise * u.std() * np.random.default_rng(1).normal(size=u.shape),
        "t": 20 + 0.5 * np.arange(200),
        "x": x,
    }


def test_lorenzs_system_is_cut_into_windows():
    def rates(t, u):
        return [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]

    t = np.arange(600) / 50
    u = solve_ivp(rates, (-5, 12), [4, 5, 6], t_eval=t, rtol=1e-9, atol=1e-9).y
    data = dict(zip("pqw", u + 0.4 * np.random.default_rng(0).normal(size=u.shape), strict=True), t=t)
    (signal,) = pdedsl.fit("lumped p, q, w\np_t = s*(q - p)\nq_t = p*(r - w) - q\nw_t = p*q - b*w", data).signals
    assert signal.status == "ok" and max(map(abs, misses(signal, {"s": 10, "r": 28, "b": 8 / 3}))) < 1.5


@pytest.mark.parametrize("level", [0, 30])
@pytest.mark.slow
def test_a_source_finer_than_knots_can_hold_is_a_map(level):
    """Beside a large level, what the knots leave out looks like noise."""
    t, x, random = np.linspace(0, 4, 321), np.array([0.2, 0.5]), np.random.default_rng(0)
    speeds, phases, rates = random.uniform(20, 60, 9), random.uniform(0, 7, 9), (np.pi * np.arange(1, 60, 2)) ** 2
    waves = np.exp(1j * phases) * (np.exp(1j * np.outer(t, speeds))[:, None] - np.exp(-np.outer(t, rates))[..., None])
    modes = (waves / (rates[:, None] + 1j * speeds)).real.sum(axis=2) - level * np.expm1(-np.outer(t, rates)) / rates
    u = 4 * modes / np.sqrt(rates) @ np.sin(np.outer(np.sqrt(rates), x))
    text = "u_t = u_xx + q(t)\nx in [0, 1]\nu = 0 on boundary\nu = 0 at t = 0"
    (signal,) = pdedsl.fit(text, {"u": u + 0.002 * random.normal(size=u.shape), "t": t, "x": x}).signals
    found = signal.coefficients["q"]
    truth = level + np.cos(np.outer(found.at[0], speeds) + phases).sum(axis=1)
    assert signal.status == "ok" and np.std(found.value - truth) < 0.15 * np.std(truth)
    assert np.mean((found.interval[0] <= truth) & (truth <= found.interval[1])) > 0.9


def test_chaos_is_fitted_between_gaps():
    data = chaos(0, 0.1)
    data["u"][70:115] = data["u"][:, 20:22] = np.nan
    (signal,) = pdedsl.fit("u_t = -a*u*u_x - b*u_xx - c*u_xxxx\nx in [0, 36]\nperiodic x", data).signals
    assert signal.status == "ok" and max(map(abs, misses(signal, {"a": 1, "b": 1, "c": 1}))) < 1.5


@pytest.mark.parametrize(("forcing", "noise"), [(0, 0.5), (0.1, 0.05)])
def test_chaos_is_fitted_under_heavy_noise_and_with_time_in_the_equation(forcing, noise):
    text = (
        "u_t = -a*u*u_x - b*u_xx - c*u_xxxx"
        + " + F*sin(t/5)*cos(pi*x/6)" * bool(forcing)
        + "\nx in [0, 36]\nperiodic x"
    )
    result = pdedsl.fit(text, data := chaos(forcing, noise))
    (signal,), truth = result.signals, {"a": 1, "b": 1, "c": 1} | ({"F": forcing} if forcing else {})
    assert signal.status == "ok" and "windows" in signal.notes[0] and max(map(abs, misses(signal, truth))) < 1.5
    assert np.ptp(signal.coefficients["b"].interval) < 0.15
    assert np.std(result.make_forecast(False)["u"].values[0] - data["u"]) < 1.1 * noise * np.std(data["u"])
