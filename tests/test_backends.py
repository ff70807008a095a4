"""The torch and numba printers agree, and what `show` prints runs alone."""

import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

import pdedsl
from pdedsl.codegen.torch_source import torch_module
from pdedsl.codegen.vector_math import exp
from pdedsl.language.complete import complete
from pdedsl.language.load import load_family
from pdedsl.lowering.system import lower
from pdedsl.solve.parameters import Layout
from pdedsl.solve.problem import Problem
from pdedsl.solve.solution import Resolution
from pdedsl.solve.space.splines import Knots

TERMS = [
    "b*u*u_x", "f(u)*u_x", "(f(u)*u_x)_x*0.1", "g(x, t)*u", "sin(b*t + x)", "(u^2/2)_x", "where(x < 0.4, b, 2)*u",
    "max(u, 0.2)*abs(u_x)", "exp(-u^2)*erf(x)", "(where(x < 0.63, 1, b^2)*u_x)_x", "f(u)_x", "(1 + u^2)^(-b)",
]  # fmt: skip
BOUNDARIES = [
    "u = 0 on boundary",
    "u_x = b on boundary",
    "dn(u) + u^3 = cos(t) on boundary",
    "u = b*t at x = 0\nu_x + u = 1 at x = 1",
]
KNOTS = {"f": (Knots(-0.5, 1.5, 7),), "g": (Knots(0, 1, 5), Knots(0, 1, 6))}


def random_family(random):
    nodes = random.choice(["cells", "points"])
    lines = [f"u_t = a*u_xx + {' + '.join(random.choice(TERMS, 3, replace=False))}", f"x in [0, 1], 12 {nodes}"]
    lines.append("periodic x" if random.random() < 0.25 else random.choice(BOUNDARIES))
    if random.random() < 0.4:
        lines[0] += " + u_yy + 0.1*u_xy + v"
        lines += [
            "v_t = v_yy - u*v",
            f"y in [0, 2], 9 {nodes}",
            "u = x at y = 0\nu_y = 0 at y = 2\nv = sin(x) + b at y = 0\nv_y = u at y = 2",
        ]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(14))
def test_torch_and_numba_give_the_same_rates(seed):
    random = np.random.default_rng(seed)
    family = complete(load_family(random_family(random)))
    system = lower(family)
    layout = Layout.of(system, {name: KNOTS[name] for name in system.functions})
    resolution = Resolution(
        tuple(axis.count for axis in family.axes), "explicit", 4 if seed % 3 == 0 else 2, upwind=seed % 3 == 1
    )
    solver = Problem(system, layout).solver(resolution)
    parameters, state = (
        random.uniform(0.5, 1, (3, layout.size)),
        random.uniform(0, 1, (3, len(system.parts), *resolution.counts)),
    )
    ours = solver.rates(parameters[:, None], state[:, None], np.array([0.3]))[:, 0, 0]

    spline = pdedsl.kernels(family, "heads").Spline
    coefficients = {name: torch.tensor(parameters[:, part]) for name, part in layout.slices.items()}
    coefficients |= {
        name: spline(coefficients[name], [(k.low, k.high, k.count) for k in KNOTS[name]]) for name in system.functions
    }
    rates = torch_module(solver.scheme).rhs(
        dict(zip(system.parts, torch.tensor(state).unbind(1), strict=True)), 0.3, coefficients
    )
    np.testing.assert_allclose(torch.stack(list(rates.values()), 1), ours, rtol=1e-9, atol=1e-9)


def test_the_torch_twin_follows_the_solver_and_is_differentiable():
    data = pdedsl.simulate("burgers", n=2, until=0.2)
    kernels, start = pdedsl.kernels("burgers"), torch.tensor(data["u"].values[:, 0])

    def solve(a):
        return kernels.solve({"u": start}, data.t.values, {"a": a, "b": lambda u: -u}, 0.005)["u"]

    a = torch.tensor(data["a"].values, requires_grad=True)
    np.testing.assert_allclose(solve(a).detach(), data["u"], atol=1e-12)
    assert torch.autograd.gradcheck(lambda a: solve(a)[:, -1, ::9], a)


PROGRAMS = {
    "residual": "x = (torch.arange(40.0) + 0.5) / 2\nu = torch.sin(math.pi * x / 20)[None]\n"
    "print(float((rhs({'u': u}, 0, {'a': 2, 'b': 0, 'c': 0})['u'] / u).mean()))",
    "solver": "x = (np.arange(40.0) + 0.5) / 2\nu = np.sin(math.pi * x / 20)[None, None]\n"
    "print(np.log(solve(u, [0, 1], {'a': 2, 'b': 0, 'c': 0}, 0.005)[0, 0, 1] / u).mean())",
    "heads": (
        "found = Heads(4)(100 * torch.randn(50, 4))\n"
        "print(-2 * (math.pi / 20) ** 2 * (sorted(found) == ['a', 'b', 'c']) * bool(found['a'].min() >= 0))"
    ),
}


@pytest.mark.parametrize("part", PROGRAMS)
def test_shown_code_runs_without_pdedsl(part, tmp_path):
    (tmp_path / "shown.py").write_text(
        f"import sys\nsys.modules['pdedsl'] = None\n{pdedsl.show('constant', part)}\n{PROGRAMS[part]}"
    )
    done = subprocess.run([sys.executable, "shown.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(-2 * (np.pi / 20) ** 2, rel=2e-3)


@pytest.mark.parametrize(
    ("field", "constant"), [("torch", "np"), ("def", "math"), ("grid", "lanes"), ("θ", "ϑ"), ("j", "parameters")]
)
def test_names_that_python_or_the_kernels_use_are_plain_names(field, constant):
    family = (
        f"{field}_t = {constant}*{field}_xx\nx in [0, pi], 32 cells\n{field} = 0 on boundary\n{field} = sin(x) at t = 0"
    )
    data = pdedsl.simulate(family, set={constant: 0.5})
    np.testing.assert_allclose(data[field][0, -1], np.exp(-0.5) * np.sin(data.x), atol=1e-3)
    start = torch.tensor(data[field].values[:, 0])
    np.testing.assert_allclose(
        pdedsl.kernels(family).rhs({field: start}, 0, {constant: 0.5})[field], -0.5 * start, atol=1e-3
    )


def test_the_residual_is_one_graph_for_torch_compile():
    kernels, u = pdedsl.kernels("burgers"), torch.rand(3, 5, 40, dtype=torch.float64)
    arguments = ({"u": u}, 0.05 * torch.arange(5.0), {"a": torch.rand(3), "b": torch.sin})
    traced = torch.compile(kernels.residual, fullgraph=True, backend="eager")
    torch.testing.assert_close(traced(*arguments), kernels.residual(*arguments))
    assert pdedsl.kernels("burgers", fused=True).residual is not kernels.residual


def test_the_kernels_exponential_is_right_to_rounding_over_the_whole_range():
    places = np.r_[
        np.random.default_rng(0).uniform(-708, 709, 1000), -np.inf, -800, -745, 0, 709.7, 710, np.inf, np.nan
    ]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(numba.vectorize(lambda x: exp(x))(places), np.exp(places), rtol=5e-16)
