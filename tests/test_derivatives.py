"""The tangent and the adjoint of a solve, against differences of whole solves and against each other."""

import numpy as np
import pytest
import torch

import pdedsl
from pdedsl.language.complete import complete, in_context
from pdedsl.language.load import load_family
from pdedsl.lowering.system import lower
from pdedsl.solve.choice import Chooser
from pdedsl.solve.parameters import Layout
from pdedsl.solve.solution import Resolution
from pdedsl.solve.space.grid import Sampling
from pdedsl.solve.space.splines import Knots
from pdedsl.solve.sweeps.trajectory import TapedSolver, Trajectory

LINE = "x in [0, 1]\n"
CASES = {
    "ftcs": (
        "u_t = 0.02*a*u_xx - b(u)*u_x/9\nx in [0, 1], 20 points\nu = c at x = 0\nu_x = q(t) at x = 1",
        Resolution((20,), "ftcs", step=0.002),
    ),
    "explicit": (
        "u_t = 0.02*(k(x)*u_x)_x + where(x < s/2, a*sin(t)*u^m, 0)\n"
        + LINE
        + "u_x = c*(u^4 - 1) at x = 0\nno flux at x = 1",
        Resolution((16,), "explicit", 4, tolerance=1e-9),
    ),
    "upwind": ("u_t = -a*(u^2)_x/4\nperiodic x\n" + LINE, Resolution((16,), "explicit", 2, True, 0.002, 1.0)),
    "chebyshev": (
        "u_t = 0.1*div(k(x, y)*grad(u)) - a*u^2\n" + LINE + "y in [0, 1]\nperiodic y\nu = c at x = 0\nno flux at x = 1",
        Resolution((8, 12), "chebyshev", tolerance=1e-9),
    ),
    "implicit": (
        "u_t = a*(u*u_x)_x/9 - mean(u)*t\n" + LINE + "lumped w\nw_t = -c*u_x(x=1)\nu = w at x = 1\n"
        "m*u_t = u_x at x = 0\nM = g*u*integral(u^2)",
        Resolution((12,), "implicit", tolerance=1e-9),
    ),
    "constrained": (
        "u_t = 0.05*a*u_xx - 0.1*(u*v_x)_x\n0 = v_xx - c*v + u^2\n" + LINE + "no flux on boundary",
        Resolution((12,), "implicit", tolerance=1e-9),
    ),
    "bdf": (
        "(u + a*u^3)_t = c*u_xx/9\n" + LINE + "u = 1 at x = 0\nno flux at x = 1",
        Resolution((12,), "bdf", tolerance=1e-9),
    ),
    "exponential": (
        "w_t = 0.01*a*laplace(w) - p_y*w_x + p_x*w_y + g*sin(2*pi*y)\n0 = m*laplace(p) - p + c*w + w^2\n"
        + LINE
        + "y in [0, 1]\nperiodic x\nperiodic y",
        Resolution((8, 12), "exponential", tolerance=1e-9),
    ),
    "complex": (
        "u_t = (0.01*c + 0.05*a*I)*u_xx + I*g*abs(u)^2*u\nperiodic x\n" + LINE,
        Resolution((16,), "exponential", tolerance=1e-9),
    ),
}


class Solves:
    def __init__(self, text, resolution):
        family = load_family(text)
        family = complete(in_context(family, observed=("M",)) if "M =" in text else family)
        system, random = lower(family), np.random.default_rng(0)
        knots = {name: (Knots(0, 2, 5),) * arguments for name, arguments in system.functions.items()}
        layout = Layout.of(system, knots)
        self.solver, self.varied = TapedSolver.of(Chooser(system, layout), resolution), frozenset(layout.knots)
        axes = len(system.axes)
        points = np.stack(np.meshgrid(*[np.linspace(0.01, 0.93, 9)] * axes, indexing="ij"), -1).reshape(-1, axes)
        self.sampling = Sampling(np.array([0, 0.1, 0.25, 0.3]), points)
        self.parameters, self.moves = random.uniform(0.8, 1.2, (3, layout.size)), random.normal(size=(3, layout.size))
        waves = np.sin(
            2 * np.pi * sum(self.solver.grid.mesh.values()) + random.normal(size=(2, 3, len(system.parts), *[1] * axes))
        )
        waves *= np.reshape(
            [not s.is_lumped and "@" not in s.name for s in system.states for _ in s.parts], (-1, *[1] * axes)
        )
        self.start, self.change = 1 + 0.2 * waves[0], 0.5 + waves[1]

    def at(self, shift, **options):
        own = (self.parameters + shift * self.moves, self.start + shift * self.change)
        return Trajectory(self.solver, *own, self.sampling, self.varied, 10**5, **options)


@pytest.mark.parametrize("case", CASES)
def test_derivatives_agree_with_differences(case):
    solves = Solves(*CASES[case])
    differences = (solves.at(1e-5).solution.values - solves.at(-1e-5).solution.values) / 2e-5
    weights = np.random.default_rng(1).normal(size=differences.shape)
    for keeps in (False, True):
        trajectory = solves.at(0, keeps=keeps)
        changes, (of_start, of_parameters) = (
            trajectory.tangent(solves.change, solves.moves),
            trajectory.adjoint(weights),
        )
        assert changes == pytest.approx(differences, abs=1e-4 * abs(differences).max())
        backward = (of_start * solves.change).reshape(3, -1).sum(axis=1) + (of_parameters * solves.moves).sum(axis=1)
        assert backward == pytest.approx((changes * weights).sum(axis=(1, 2)), rel=1e-6)


ROD = "u_t = D*u_xx + f(u)\nx in [0, 1]\nno flux on boundary"


def test_the_torch_function_has_the_gradient_of_a_closed_form():
    x, t = (torch.arange(64.0, dtype=torch.float64) + 0.5) / 64, 0.5
    size, D, k = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (2.0, 0.05, -0.7))
    # The field grows out of the range at which its function was first called.
    found = pdedsl.solver(ROD)({"u": size * torch.cos(torch.pi * x)[None]}, [0, t], {"D": D, "f": lambda u: -k * u})
    exact = size * torch.cos(torch.pi * x) * torch.exp(-(D * torch.pi**2 + k) * t)
    gradients = [torch.autograd.grad((u**2).sum(), (size, D, k)) for u in (found["u"][0, 1], exact)]
    assert list(map(float, gradients[0])) == pytest.approx(list(map(float, gradients[1])), rel=1e-3)


def test_the_gradient_of_a_smooth_wave_amplifies_no_short_one():
    shape = torch.sin(torch.pi * (torch.arange(128.0, dtype=torch.float64) + 0.5) / 128)[None]
    start, solve = shape.clone().requires_grad_(), pdedsl.solver("u_tt = c^2*u_xx\nx in [0, 1]\nu = 0 on boundary")
    (solve({"u": start, "u_t": 0 * shape}, [0, 1], {"c": 1.3})["u"][0, 1] ** 2).sum().backward()
    assert (start.grad - 2 * np.cos(1.3 * np.pi) ** 2 * shape).abs().max() < 1e-3


def test_layers_given_at_the_nodes_conduct_in_series():
    k = torch.where(torch.arange(16) < 8, 1.0, 100.0)[None]
    solve = pdedsl.solver("u_t = (k(x)*u_x)_x\nx in [0, 1]\nu = 0 at x = 0\nu = 1 at x = 1")
    u = solve({"u": torch.zeros(1, 16)}, [0, 5], {"k": k})["u"][0, 1]
    assert float(u[3]) == pytest.approx(3.5 / 16 / (0.5 + 0.5 / 100), rel=1e-3)


def test_a_field_at_rest_has_a_gradient_too():
    a, solve = torch.zeros(1, dtype=torch.float64, requires_grad=True), pdedsl.solver("lumped y\ny_t = a*sin(t)")
    solve({"y": torch.zeros(1, dtype=torch.float64)}, [0, 100], {"a": a})["y"][0, 1].backward()
    assert float(a.grad) == pytest.approx(1 - np.cos(100), rel=1e-3)


def test_a_signal_is_solved_the_same_whatever_was_solved_before_it_or_beside_it():
    solve, start = pdedsl.solver(ROD), torch.tensor([[400.0], [0.5], [0.1]]).expand(3, 8).double()
    given = {"D": 0.05, "f": lambda u: torch.sin(u)}
    solve({"u": start[:1]}, [0, 1], given)
    for rows in (slice(1, 2), slice(None)):
        found = solve({"u": start[rows]}, [0, 1], given)["u"][:, 1, 0]
        assert torch.tan(found / 2).tolist() == pytest.approx((np.e * torch.tan(start[rows, 0] / 2)).tolist(), rel=2e-3)


@pytest.mark.parametrize(
    ("family", "start", "times", "coefficients", "cause"),
    [
        (ROD, {"v": torch.ones(1, 8)}, [0, 1], {}, "the start lacks u"),
        (ROD, torch.ones(1, 8), [0, 1], {}, "must name its fields"),
        (ROD, {"u": torch.ones(0, 8)}, [0, 1], {}, "the start is empty"),
        (ROD, {"u": torch.ones(8)}, [0, 1], {}, r"real numbers \(signal, x\)"),
        (ROD, {"u": torch.ones(1, 8)}, [1, 0], {}, "at least two, and rise"),
        (ROD, {"u": torch.ones(1, 8)}, [0, 1], {"D": 1}, r"lack f\(u\)"),
        (ROD, {"u": torch.ones(1, 8)}, [0, 1], {"D": torch.ones(3), "f": abs}, r"D must have the shape \(1,\)"),
        (ROD, {"u": -torch.ones(1, 8)}, [0, 1], {"D": 1, "f": torch.log}, "f is not finite"),
        (
            "u_t = u_xx + where(t > on, 1, 0)",
            {"u": torch.ones(1, 8)},
            [0, 1],
            {"on": torch.ones(1, requires_grad=True)},
            "has no gradient",
        ),
    ],
)
def test_the_torch_function_names_what_is_wrong(family, start, times, coefficients, cause):
    with pytest.raises(pdedsl.InputError, match=cause):
        pdedsl.solver(family)(start, times, coefficients)
