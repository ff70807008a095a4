"""Fields that a sampled input drives, against closed forms."""

import numpy as np
import pytest

import pdedsl
from pdedsl.language.load import load_family
from pdedsl.lowering.system import lower
from pdedsl.solve.finite import FiniteSolver
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.space.inputs import through_samples
from pdedsl.solve.time.job import OK

X = np.linspace(0, 1, 11)
FRAMES = np.linspace(0, 10, 21)


def solved(lines, t, q, x=X, start=0.0, scheme=None):
    """The field as (time, place). Every state starts as `start` times a sine."""
    system, given = lower(load_family("\n".join(["given q(t)", "x in [0, 1]", *lines]))), through_samples(q[None], [t])
    layout, names = Layout.of(system, {"q": given.spline.knots}), frozenset({"q"})
    problem = Problem(system, layout, scheme=scheme, rough=names if given.is_rough else frozenset(), inputs=names)

    def starts(grid, which):
        return np.tile(start * np.sin(2 * np.pi * grid.coordinates[0]), (1, len(system.parts), 1))

    solution = problem.solve(layout.pack({"q": given.spline.weights}, 1), starts, Sampling(t, x[:, None])).solution
    assert solution.status[0] == OK
    return solution.values[0, 0].reshape(len(t), len(x))


def switched(times, width):
    """An input that goes on and off in turn at these times, each as two rows `width` apart."""
    rows = np.add.outer(times, [0, width]).ravel()
    levels = (np.arange(len(rows)) + 1) // 2 % 2
    t = np.union1d(FRAMES, rows)
    return t, np.interp(t, rows, levels)


def response(rates, t, q):
    """Of a_t = q - rate*a from rest, as (time, rate), for q that is straight between its samples."""
    found = np.zeros((len(t), len(rates)))
    for k, gap in enumerate(np.diff(t)):
        z = rates * gap
        held = -np.expm1(-z) / z
        ramped = np.where(z < 1e-6, 0.5, (1 - held) / z)
        found[k + 1] = found[k] * np.exp(-z) + gap * (q[k] * held + (q[k + 1] - q[k]) * ramped)
    return found


def error(found, exact):
    return np.sqrt(np.mean((found - exact) ** 2)) / exact.std()


@pytest.fixture
def solves(monkeypatch):
    """The resolution and the solution of every run of a stepper."""
    runs, run = [], FiniteSolver.run

    def recorded(self, *arguments, **options):
        runs.append((self.resolution, solution := run(self, *arguments, **options)))
        return solution

    monkeypatch.setattr(FiniteSolver, "run", recorded)
    return runs


@pytest.mark.parametrize("scheme", ["explicit", "chebyshev", "implicit", "bdf", "exponential"])
@pytest.mark.parametrize("width", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("start", [0, 1e-15])
def test_a_step_lifts_a_field_from_rest(scheme, width, start, solves):
    t, q = switched([5.05, 7.3], width)
    x, shape = np.arange(16) / 16, np.sin(2 * np.pi * np.arange(16) / 16)
    lines = ["u_t = 0.01*u_xx + q*sin(2*pi*x)", "periodic x"]
    found = solved(lines, t, q, x, start, scheme)
    assert error(found, response(np.array([0.04 * np.pi**2]), t, q) * shape) < 3e-4
    # No fallback has stood in for the scheme.
    assert not any(solution.status.any() for _, solution in solves)


@pytest.mark.parametrize("scheme", [None, "bdf"])
@pytest.mark.parametrize("width", [1e-3, 1e-6])
def test_a_step_at_a_wall_takes_few_steps(scheme, width, solves):
    t, q = switched([1.05, 1.06], width)
    lines = ["u_t = 0.05*u_xx", "u = q at x = 0", "u = 0 at x = 1"]
    x, waves = X[1:-1], np.pi * np.arange(1, 20_000)
    lag = response(0.05 * waves**2, t, q) * 0.05 * waves**2 - q[:, None]
    exact = np.outer(q, 1 - x) + (2 * lag / waves) @ np.sin(np.outer(waves, x))
    found = solved(lines, t, q, x, scheme=scheme)
    # Just after a step the series converges too slowly.
    assert error(*(field[np.isin(t, FRAMES)] for field in (found, exact))) < 3e-4
    assert not any(solution.status.any() for _, solution in solves)
    assert max(solution.steps.max() for resolution, solution in solves if resolution.is_banded) < 3000


@pytest.mark.parametrize("width", [1e-2, 1e-5, 1e-9])
def test_a_balance_takes_in_all_of_a_sampled_flux(width):
    t, q = switched([1.05, 3.2, 6.1], width)
    lines = ["A(u) = exp(u)", "A(u)_t = 0.2*u_xx + q", "no flux on boundary"]
    exact = np.log1p(np.append(0, np.cumsum(np.diff(t) * (q[1:] + q[:-1]) / 2)))
    assert error(solved(lines, t, q), exact[:, None]) < 1e-4


def test_a_step_in_time_leaves_the_stencils_their_order(solves):
    t, q = switched([5.05], 1e-3)
    waves = np.pi * np.arange(1, 2000, 2)
    exact = (4 * response(0.1 * waves**2, t, q) / waves) @ np.sin(np.outer(waves, X))
    assert error(solved(["u_t = 0.1*u_xx + q", "u = 0 on boundary"], t, q), exact) < 1e-4
    assert {resolution.accuracy for resolution, _ in solves} == {4}


@pytest.mark.parametrize("kind", ["pulse", "drift"])
def test_a_wave_with_corners_keeps_an_even_grid_and_explicit_steps(kind, solves):
    t, x = np.linspace(0, 1.5, 76), X[1:-1]
    q = np.interp(t, [0.2, 0.26, 0.32], [0, 1, 0])
    if kind == "drift":
        q = np.append(0, np.cumsum(np.random.default_rng(0).normal(size=75)))
    lines = ["u_tt = u_xx", "u = q at x = 0", "open at x = 1"]
    assert error(solved(lines, t, q, x), np.interp(t[:, None] - x, t, q)) < 0.02
    assert not any(resolution.is_banded or any(resolution.gradings) for resolution, _ in solves)


@pytest.mark.parametrize("scheme", ["explicit", "chebyshev"])
def test_a_fit_follows_changes_to_an_input_that_rests(scheme):
    t, q = switched([5.05, 7.3], 1e-3)
    x = np.arange(16) / 16
    u = np.where(t[:, None] > 0, np.nan, 0 * x)
    text = "u_t = 0.01*u_xx + q*sin(2*pi*x)\ngiven q(t)\nx in [0, 1]\nperiodic x\nu = 0 at t = 0"
    found = pdedsl.fit(text, {"t": t, "x": x, "u": u, "q": q}, scheme=scheme).forecast.u.values[0]
    assert error(found, response(np.array([0.04 * np.pi**2]), t, q) * np.sin(2 * np.pi * x)) < 3e-4


def test_an_input_may_multiply_a_nonlinear_term():
    t, q = switched([1.05, 3.2], 1e-3)
    found = solved(["u_t = 0.01*((1 + u^2)*u_x)_x + q*(1 - u)", "no flux on boundary"], t, q)
    area = np.append(0, np.cumsum(np.diff(t) * (q[1:] + q[:-1]) / 2))
    assert error(found, -np.expm1(-area)[:, None]) < 1e-4
