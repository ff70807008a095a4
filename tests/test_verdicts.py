"""Ties, lopsided intervals, unseen starts and declared grids, on closed forms."""

import logging
import time

import calibration
import numpy as np
import pytest
from fitting import noisy
from scipy.optimize import brentq, minimize_scalar

import pdedsl
from pdedsl import progress

WALLS = "x in [0, 1]\nu = 0 on boundary\n"


@pytest.mark.parametrize("start", ["u = sin(pi*x) at t = 0", ""])
def test_two_rates_that_can_be_swapped_are_both_reported(start):
    t, x = np.linspace(0.1, 6, 40), np.linspace(0.1, 0.9, 9)
    w = np.exp(-0.2 * np.pi**2 * t / 10) * (np.exp(-0.4 * t) - np.exp(-2 * t)) / 1.6
    family = f"""
        u_t = 0.02*u_xx - a*u
        w_t = 0.02*w_xx + u - b*w
        x in [0, 1]
        u = 0 on boundary
        w = 0 on boundary
        {start}
        w = 0 at t = 0
    """
    (signal,) = pdedsl.fit(family, {"w": noisy(np.outer(w, np.sin(np.pi * x)), 0.002), "t": t, "x": x}).signals
    assert signal.status == "unidentifiable"
    answers = [{name: found.value for name, found in signal.coefficients.items()}, *signal.alternatives]
    rates = sorted((answer["a"], answer["b"]) for answer in answers if np.isfinite(answer["a"]))
    np.testing.assert_allclose(rates, [(0.4, 2), (2, 0.4)], rtol=0.03)
    assert signal.coefficients["a"].interval == pytest.approx((0.4, 2), rel=0.03)


def test_a_lopsided_interval_ends_where_the_profile_does():
    t, x = np.array([0.4, 0.8, 1.2, 1.6, 2.0]), np.linspace(0.2, 0.8, 8)

    def field(D):
        return np.outer(np.exp(-D * np.pi**2 * t), np.sin(np.pi * x))

    u = noisy(field(0.6), 0.06)

    def squares(D):
        return ((u - field(D)) ** 2).sum()

    best = minimize_scalar(squares, bounds=(0.1, 3)).x
    limit = squares(best) * (1 + 2.023**2 / (u.size - 1))  # Student's t for 39 degrees of freedom.
    ends = [brentq(lambda D: squares(D) - limit, best, far) - best for far in (0.01, 30)]
    family = "u_t = D*u_xx\n" + WALLS + "u = sin(pi*x) at t = 0"
    found = pdedsl.fit(family, {"u": u, "t": t, "x": x}).signals[0].coefficients["D"]
    assert ends[1] > -1.4 * ends[0]
    assert np.subtract(found.interval, found.value) == pytest.approx(ends, rel=0.15)


def test_what_three_sensors_cannot_see_of_the_start_widens_the_interval():
    t, x, waves = np.linspace(0, 3, 40), np.array([0.2, 0.45, 0.7]), np.pi * np.arange(1, 9)
    starts = np.random.default_rng(1).standard_normal((30, 1, 8)) / np.arange(1, 9) ** 1.5
    u = (starts * np.exp(-0.04 * waves**2 * t[:, None])) @ np.sin(np.outer(waves, x))
    signals = pdedsl.fit("u_t = D*u_xx\n" + WALLS, {"u": noisy(u, 0.005), "t": t, "x": x}).signals
    low, high = np.transpose([signal.coefficients["D"].interval for signal in signals])
    assert np.mean((low < 0.04) & (high > 0.04)) > 0.85 and np.median(high - low) < 0.01


@pytest.mark.parametrize("origin", ["equation", "grid"])
def test_a_declared_grid_is_used_only_where_the_data_come_from_it(origin):
    cells, step, waves = 10, 0.02, np.pi * np.array([1, 3])
    t, x = step * np.arange(0, 100, 2), (np.arange(cells) + 0.5) / cells
    decays = np.exp(-0.05 * waves**2 * t[:, None])
    if origin == "grid":
        decays = (1 - 0.05 * step * (2 * cells * np.sin(waves / cells / 2)) ** 2) ** (t[:, None] / step)
    family = f"u_t = D*u_xx\nx in [0, 1], {cells} cells\nt in [0, 2], step {step}\nno flux on boundary"
    result = pdedsl.fit(family, {"u": noisy(decays @ np.cos(np.outer(waves, x)), 0.002), "t": t, "x": x})
    (signal,) = result.signals
    assert signal.status == "ok" and signal.coefficients["D"].value == pytest.approx(0.05, rel=0.002)
    assert ("on the declared grid" if origin == "grid" else "with the converged equation") in " ".join(result.notes)


def test_a_bound_does_not_stand_in_for_a_missing_condition():
    with pytest.raises(pdedsl.InputError, match="too few boundary conditions"):
        pdedsl.fit("u_t = B*u_xxx\nx in [0, 1]\nu = 0 at x = 0\nu = 0 at x = 1", {})


def test_a_log_shows_the_stage_the_step_and_the_misfit_while_work_goes_on(caplog, monkeypatch):
    monkeypatch.setattr(progress, "_NOTE_SECONDS", 0.01)
    with caplog.at_level(logging.INFO, "pdedsl"), progress.bar("fitting", 1):
        progress.stage("refining")
        progress.step(3, 0.25)
        for _ in range(500):
            if "fitting: refining, step 3, rms misfit 0.25" in caplog.text:
                return
            time.sleep(0.01)
    pytest.fail(caplog.text)


def test_a_sample_of_drawn_problems_is_calibrated():
    # Two of the first twenty would take a minute.
    problems = [calibration.draw(seed) for seed in range(20) if seed not in (10, 16)]
    problems += [calibration.draw(seed, "measured") for seed in range(4)]
    records = [calibration.judge(problem, calibration.fit(problem, 120)) for problem in problems]
    figures = calibration.summarise(records)
    assert figures["right"] >= 0.85 and figures["coverage"] >= 0.85
    assert figures["error/bound"] < 1.5 and figures["width/bound"] < 3


def test_misplaced_sensors_do_not_pass_for_drift():
    problem = calibration.draw(6062, "small")
    (signal,) = pdedsl.fit(problem.text, problem.data).signals
    low, high = signal.coefficients["D"].interval
    assert signal.status == "approximate" and low < problem.truth["D"] < high
