"""Each scheme and boundary kind against closed forms and manufactured solutions."""

import math

import numpy as np
import pytest
import sympy as sp
from scipy import special

import pdedsl
from pdedsl.data.observations import mesh_points
from pdedsl.language.complete import complete
from pdedsl.language.load import load_family
from pdedsl.lowering.system import lower
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.solution import Resolution
from pdedsl.solve.space.grid import Sampling

x, t = sp.symbols("x t", real=True)
EXACT = 1.5 + sp.exp(-t) * sp.sin(2 * x + 0.4) / 2


def text(value):
    return f"({sp.sstr(value)})"


def error(family, exact, resolution, end=0.5):
    """The RMS error at the nodes; `exact(t, *coordinates)` lists the real states."""
    system = lower(complete(load_family(family)))
    solver = Problem(system, Layout.of(system, {})).solver(resolution)
    mesh = np.meshgrid(*solver.grid.coordinates, indexing="ij")
    sampling = Sampling(np.array([0, end]), mesh_points(solver.grid.coordinates))
    found = solver.run(np.zeros((1, 0)), np.array(exact(0.0, *mesh))[None], sampling).last[0]
    return np.sqrt(np.mean((found - np.array(exact(end, *mesh))) ** 2))


def order(family, exact, accuracy, counts=(32, 64), axes=1, stepper="implicit", **options):
    errors = [
        error(family, exact, Resolution((n,) * axes, stepper, accuracy, tolerance=1e-9, **options)) for n in counts
    ]
    return math.log(errors[0] / errors[1]) / math.log(counts[1] / counts[0])


def manufactured(written, operator, conditions, nodes="cells"):
    source = EXACT.diff(t) - operator(EXACT)
    lines = [f"{left} = {text(value(EXACT).subs(x, end))} at x = {end}" for left, value, end in conditions]
    family = "\n".join([f"u_t = {written} + {text(source)}", f"x in [0, 1], 8 {nodes}", *lines])
    return family, sp.lambdify((t, x), [EXACT])


KINDS = {
    "value": ("u", lambda u: u),
    "slope": ("u_x", lambda u: u.diff(x)),
    "robin": ("3*u + dn(u)", lambda u: 3 * u + (2 * x - 1) * u.diff(x)),
    "nonlinear": ("u^4 + dn(u)", lambda u: u**4 + (2 * x - 1) * u.diff(x)),
}


@pytest.mark.parametrize("nodes", ["cells", "points"])
@pytest.mark.parametrize("accuracy", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_time_dependent_boundaries_keep_the_order(kind, accuracy, nodes):
    case = manufactured(
        "u_xx - u*u_x", lambda u: u.diff(x, 2) - u * u.diff(x), [(*KINDS[kind], end) for end in (0, 1)], nodes
    )
    assert order(*case, accuracy, (24, 48)) > accuracy - 0.25


@pytest.mark.parametrize(
    ("written", "operator", "conditions"),
    [
        ("(u^2*u_x)_x", lambda u: (u**2 * u.diff(x)).diff(x), [("value", 0), ("slope", 1)]),
        ("0.1*u_xx - (u^2/2)_x", lambda u: u.diff(x, 2) / 10 - u * u.diff(x), [("value", 0), ("value", 1)]),
        ("-u_x", lambda u: -u.diff(x), [("value", 0)]),
        ("-u_xxx", lambda u: -u.diff(x, 3), [("value", 0), ("value", 1), ("slope", 1)]),
        ("-u_xxxx", lambda u: -u.diff(x, 4), [("value", 0), ("slope", 0), ("value", 1), ("slope", 1)]),
    ],
)
def test_other_operators_are_of_second_order(written, operator, conditions):
    assert order(*manufactured(written, operator, [(*KINDS[kind], end) for kind, end in conditions]), 2) > 1.8


@pytest.mark.parametrize("nodes", ["cells", "points"])
@pytest.mark.parametrize(
    ("equation", "shape", "rate"),
    [
        ("u_rr + 2/r*u_r", np.sinc, np.pi**2),
        ("1/r*(r*u_r)_r", lambda r: special.j0(2.404825557695773 * r), 2.404825557695773**2),
    ],
)
def test_radial_problems_work_down_to_the_centre(equation, shape, rate, nodes):
    family = f"u_t = 0.1*({equation})\nr in [0, 1], 8 {nodes}\nu = 0 at r = 1"
    assert order(family, lambda t, r: [np.exp(-0.1 * rate * t) * shape(r)], 2) > 1.8


@pytest.mark.parametrize(
    ("family", "exact", "axes"),
    [
        ("u_t = 0.1*u_xx\nx in [0, pi]\nno flux on boundary", lambda t, x: [np.exp(-0.1 * t) * np.cos(x)], 1),
        (
            "u_tt = u_xx\nx in [0, pi]\nu = 0 on boundary",
            lambda t, x: [np.cos(t) * np.sin(x), -np.sin(t) * np.sin(x)],
            1,
        ),
        (
            "u_t = 1j*u_xx\nx in [0, pi]\nu = 0 on boundary",
            lambda t, x: [np.cos(t) * np.sin(x), -np.sin(t) * np.sin(x)],
            1,
        ),
        (
            "u_t = u_xx - p\n-p_xx = u\nx in [0, pi]\nu = 0 on boundary\np = 0 on boundary",
            lambda t, x: [np.exp(-2 * t) * np.sin(x)] * 2,
            1,
        ),
        (
            "u_t = laplace(u) + u_xy\nx in [0, 2*pi]\ny in [0, 2*pi]\nperiodic x, y",
            lambda t, x, y: [np.exp(-3 * t) * np.sin(x + y)],
            2,
        ),
        (
            "u_t = div(grad(u))\nx in [0, pi]\ny in [0, pi]\nu = exp(-2*t)*cos(x)*cos(y) on boundary\nu_y = 0 at y = 0",
            lambda t, x, y: [np.exp(-2 * t) * np.cos(x) * np.cos(y)],
            2,
        ),
    ],
    ids=["no flux", "wave", "complex", "steady beside evolving", "mixed derivative", "box"],
)
@pytest.mark.parametrize("accuracy", [2, 4])
def test_systems_and_boxes(family, exact, axes, accuracy):
    assert order(family, exact, accuracy, (12, 24), axes, "implicit" if axes == 1 else "explicit") > accuracy - 0.3


def test_three_axes():
    family = "u_t = laplace(u)\n" + "".join(f"{axis} in [0, pi]\n" for axis in "xyz") + "u = 0 on boundary"
    assert (
        order(
            family, lambda t, x, y, z: [np.exp(-3 * t) * np.sin(x) * np.sin(y) * np.sin(z)], 2, (8, 16), 3, "explicit"
        )
        > 1.9
    )


@pytest.mark.parametrize(
    ("stepper", "upwind", "expected"),
    [
        ("ftcs", False, 1),
        ("chebyshev", False, 2),
        ("explicit", True, 3),
        ("implicit", False, 4),
        ("exponential", False, 4),
        ("explicit", False, 5),
    ],
)
def test_order_in_time(stepper, upwind, expected):
    """Uniform in space, so that the time stepper alone makes the error."""
    family = "u_t = 0.001*u_xx + u - u^2*(1 + cos(t))\nperiodic x"

    def exact(t, x):
        return [1 / (1 + (np.cos(t) + np.sin(t)) / 2 + 2 * np.exp(-t)) + 0 * x]

    errors = [error(family, exact, Resolution((8,), stepper, 2, upwind, step, 1e3), 4.0) for step in (0.04, 0.02)]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(expected, abs=0.45)


@pytest.mark.parametrize("counts", [(24,), (15,), (14,), (12, 10), (9, 8), (6, 8, 10)])
def test_the_exponential_scheme_is_exact_for_linear_waves_on_any_grid(counts):
    axes = "xyz"[: len(counts)]
    family = f"u_t = 0.1*laplace(u) - u_xxx\nperiodic {' '.join(axes)}\n" + "".join(f"{a} in [0, 2*pi]\n" for a in axes)

    def exact(t, x, *others):
        return [np.exp(-0.1 * (4 + len(others)) * t) * np.sin(2 * x + sum(others) + 8 * t)]

    assert error(family, exact, Resolution(counts, "exponential")) < 1e-12


def test_layers_are_exact_in_the_steady_state_wherever_the_interface_lies():
    family = (
        "u_t = (where(x < 0.437, 1, 5)*u_x)_x\nx in [0, 1], 20 cells\nt in [0, 20], 2 frames\n"
        "u = 0 at x = 0\nu = 1 at x = 1\nu = x at t = 0"
    )
    found = pdedsl.simulate(family)["u"][0, -1]
    resistance = np.minimum(found.x, 0.437) + np.maximum(found.x - 0.437, 0) / 5
    np.testing.assert_allclose(found, resistance / (0.437 + 0.563 / 5), atol=1e-6)


def test_an_open_end_lets_a_pulse_and_a_wave_leave():
    pulse = "x in [0, 1]\nt in [0, 1.5], 2 frames\nu = exp(-200*(x - 0.5)^2) at t = 0\n"
    for equation in (
        "u_t = 0.001*u_xx - u_x\nu = 0 at x = 0\nopen at x = 1",
        "u_tt = u_xx\nopen on boundary\nu_t = 0 at t = 0",
    ):
        assert abs(pdedsl.simulate(pulse + equation)["u"][0, -1]).max() < 1e-3


@pytest.mark.parametrize("nodes", ["cells", "points"])
@pytest.mark.parametrize("equation", ["((1 + u^2)*u_x)_x", "(0.05*u_x - x*u)_x", "laplace(u^3 - u - 0.01*u_xx)"])
def test_fluxes_conserve_mass_to_rounding(equation, nodes):
    u = pdedsl.simulate(
        f"u_t = {equation}\nx in [0, 1], 32 {nodes}\nt in [0, 0.1], 3 frames\nno flux on boundary\n"
        "u = 0.5 + 0.3*sin(5*x) at t = 0"
    )["u"][0].values
    mass = u.sum(axis=1) - (nodes == "points") * (u[:, 0] + u[:, -1]) / 2
    assert abs(u[-1] - u[0]).max() > 0.01
    np.testing.assert_allclose(mass, mass[0], rtol=1e-10)


def test_a_shock_moves_at_the_right_speed_without_oscillating():
    u = pdedsl.simulate(
        "u_t = -(u^2/2)_x\nx in [0, 1], 200 cells\nt in [0, 1], 3 frames\nu = 1 at x = 0\n"
        "u = where(x < 0.2, 1, 0) at t = 0"
    )["u"][0]
    assert u.min() > -1e-6 and u.max() < 1 + 1e-3
    assert float(u[-1].mean()) == pytest.approx(0.7, abs=2e-3)


def test_the_upwind_scheme_is_near_second_order_on_a_smooth_wave():
    family = "u_t = -u_x\nx in [0, 2*pi]\nperiodic x"
    assert order(family, lambda t, x: [np.sin(x - t)], 2, (64, 128), stepper="explicit", upwind=True) > 1.6


def test_black_scholes_runs_backward_to_the_known_price():
    price = pdedsl.simulate("black_scholes", set={"sigma": 0.3, "r": 0.05})["V"][0].sel(t=1.0)
    d1 = (np.log(price.S / 100) + 0.05 + 0.045) / 0.3
    np.testing.assert_allclose(
        price, 100 * np.exp(-0.05) * special.ndtr(0.3 - d1) - price.S * special.ndtr(-d1), atol=0.02
    )


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (
            "u_t = -6*u*u_x - u_xxx\nx in [-30, 30]\nperiodic x\nu = 0.5*sech(x/2)^2 at t = 0",
            lambda t, x: 0.5 / np.cosh((x - t) / 2) ** 2,
        ),
        (
            "u_t = 0.5j*u_xx + 1j*abs(u)^2*u\nx in [-20, 20]\nperiodic x\nu = sech(x) at t = 0",
            lambda t, x: np.exp(0.5j * t) / np.cosh(x),
        ),
        (
            "u_t = 0.05*u_xx - u*u_x\nx in [-3, 3]\nu_x = 0 on boundary\nu = 0.5 - 0.5*tanh(5*x) at t = 0",
            lambda t, x: 0.5 - 0.5 * np.tanh(5 * (x - t / 2)),
        ),
    ],
    ids=["soliton", "complex soliton", "front"],
)
def test_default_settings_meet_the_tolerance(family, exact):
    data = pdedsl.simulate(family + "\nt in [0, 2], 11 frames")
    true = exact(data.t, data.x)
    assert np.linalg.norm(data["u"][0] - true) < 2e-4 * np.linalg.norm(true)


def test_a_declared_grid_reports_its_true_error():
    data = pdedsl.simulate("u_t = u_xx\nx in [0, pi], 8 cells\nt in [0, 1]\nu = 0 on boundary\nu = sin(x) at t = 0")
    true = np.exp(-data.t) * np.sin(data.x)
    assert data.attrs["solver_error"] == pytest.approx(
        float(np.sqrt(((data["u"][0] - true) ** 2).mean()) / true.std()), rel=0.2
    )


def test_a_declared_step_is_shortened_to_stay_stable():
    data = pdedsl.simulate(
        "u_t = u_xx\nx in [0, pi], 64 cells\nt in [0, 1], 3 frames, step 0.5\nu = 0 on boundary\nu = sin(x) at t = 0"
    )
    assert "ftcs" in data.attrs["solver"]
    np.testing.assert_allclose(data["u"][0, -1], np.exp(-1) * np.sin(data.x), atol=1e-3)


@pytest.mark.parametrize("step", ["", ", step 0.001"])
def test_a_blow_up_is_reported_for_its_signal_alone(step):
    data = pdedsl.simulate(
        f"u_t = 0.1*u_xx + a*u^2\nx in [0, 1], 8 cells\nt in [0, 1], 5 frames{step}\nperiodic x\n"
        "u = 1 at t = 0\nsimulate:\n  a ~ uniform(0, 2)",
        n=12,
    )
    a, ok = data["a"].values, (data["signal_status"] == "ok").values
    assert ok[a < 0.95].all() and not ok[a > 1.05].any() and np.isnan(data["u"][~ok]).all()
    np.testing.assert_allclose(data["u"][a < 0.8, -1, 0], 1 / (1 - a[a < 0.8]), rtol=0.02)


def test_a_start_from_exact_rest_is_no_blow_up():
    data = pdedsl.simulate("u_t = -u_x\nx in [0, 1], 400 cells\nu = sin(3*t)^2 at x = 0\nu = 0 at t = 0")
    np.testing.assert_allclose(data["u"][0], np.sin(3 * (data.t - data.x).clip(0)) ** 2, atol=0.005)


def test_a_start_may_come_from_data_with_no_time():
    x = np.linspace(0, np.pi, 30)
    data = pdedsl.simulate("u_t = a*u_xx\nu = 0 on boundary", initial={"u": np.sin(x), "x": x}, set={"a": 0.5})
    np.testing.assert_allclose(data["u"][0, -1], np.exp(-0.5) * np.sin(x), atol=1e-4)


def test_coefficients_that_make_the_equation_ill_posed_give_no_data():
    family = "u_t = (a - 1)*u_xx\nx in [0, 1], 8 cells\nt in [0, 1], step 0.01\nu = 0 on boundary"
    assert pdedsl.simulate(family, set={"a": 0.99})["signal_status"].item() == "blew_up"


def test_a_sharp_signal_in_the_batch_leaves_the_others_as_they_are():
    """It turns on upwinding for all, but that adds nothing where diffusion resolves the flow."""
    family = "u_t = a*u_xx - u_x\nx in [0, 1], 40 cells\nt in [0, 0.3], 4 frames\nu = 0 on boundary\n"
    family += "u = sin(pi*x) at t = 0\nsimulate:\n  a ~ loguniform(0.002, 0.2)"
    batch = pdedsl.simulate(family, n=12)
    smooth = int(batch["a"].argmax("signal"))
    alone = pdedsl.simulate(family, set={"a": batch["a"].values[smooth]})
    assert "upwind" in batch.attrs["solver"] and "upwind" not in alone.attrs["solver"]
    np.testing.assert_allclose(batch["u"][smooth], alone["u"][0], atol=3e-4)
