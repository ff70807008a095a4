"""Darcy flow: accuracy of each method, public data, and time beside SciPy and pyamg.

    OMP_NUM_THREADS=1 python benchmarks/darcy.py accuracy [--minutes 3] [--methods galerkin soft]
    OMP_NUM_THREADS=1 python benchmarks/darcy.py public DATA_FOLDER [--minutes 1]
    OMP_NUM_THREADS=1 python benchmarks/darcy.py speed

Training budgets count the process's CPU time, so other work on the machine does not bias them.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from pdedsl.language.load import load_family
from pdedsl.learn.loop import Budget
from pdedsl.learn.steady.projection import combine, project
from pdedsl.learn.steady.training import Examples, train_model
from pdedsl.solve.steady.classical import solve_steady
from pdedsl.solve.steady.finish import finish
from pdedsl.synthetic.steady import drawn_equations, drawn_inputs
from pdedsl.synthetic.truth import Truth

# What the public files were made from, as inferred from their values.
PUBLIC = """
-div(nu*grad(u)) = 50
x in [0, 1], 33 points
y in [0, 1], 33 points
u = 0 on boundary
given nu(x, y)
simulate:
  nu ~ binary(1, 18, length=0.1)
"""
TARGET = 0.005


def assemble(nu):
    """The five-point matrix with harmonic face means, written without pdedsl."""
    n = len(nu) - 2
    down = 2 / (1 / nu[1:, 1:-1] + 1 / nu[:-1, 1:-1]) * (n + 1) ** 2
    right = 2 / (1 / nu[1:-1, 1:] + 1 / nu[1:-1, :-1]) * (n + 1) ** 2
    centre = (down[1:] + down[:-1] + right[:, 1:] + right[:, :-1]).ravel()
    far, near = -down[1:-1].ravel(), -np.pad(right[:, 1:-1], ((0, 0), (0, 1))).ravel()[:-1]
    return sparse.diags_array([far, near, centre, near, far], offsets=[-n, -1, 0, 1, n], format="csr")


def each_field(solve, fields):
    inner = fields.shape[1] - 2
    return np.array([np.pad(solve(assemble(nu), np.ones(inner**2)).reshape(inner, inner), 1) for nu in fields])


def reference(fields):
    def solve(matrix, rhs):
        # The fastest of SuperLU's settings for this matrix.
        return splu(matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(rhs)

    return each_field(solve, fields)


def errors(found, true):
    return np.linalg.norm(found.reshape(true.shape) - true, axis=(1, 2)) / np.linalg.norm(true, axis=(1, 2))


def show(label, found, true, remark=""):
    error = 100 * errors(found, true)
    print(f"{label:<44} mean {error.mean():9.3g}%   worst {error.max():9.3g}%   {remark}", flush=True)


def draw(family, count, nodes, seed):
    truth = Truth(family, np.arange(count), (seed,), {})
    equations = drawn_equations(truth, (nodes, nodes))
    return equations, drawn_inputs(truth, equations)


def trained(family, nodes, method, minutes, seed=0):
    equations, inputs = draw(family, 4000, nodes, seed=0)
    budget = Budget(None if minutes else 0, minutes or None, seed, "cpu", clock=time.process_time)
    return train_model(equations, [range(4000)], lambda rows: Examples(inputs, len(rows)), method, budget)


def on_sines(equations, inputs):
    sines = np.sin(np.pi * np.outer(np.arange(1, 5), equations.grid.coordinates[0]))
    basis = torch.from_numpy(np.einsum("ai,bj->abij", sines, sines).reshape(1, 16, *equations.shape) * equations.live)
    base = torch.zeros(1, *equations.shape, dtype=torch.float64)
    weights = [project(equations, {"nu": nu[None]}, base, basis, galerkin=True)[0] for nu in inputs["nu"]]
    return np.array([combine(basis, own).numpy() for own in weights])


def channels(count, nodes):
    """Winding channels one node wide, 1,000 times as permeable as their surroundings."""
    random, fields, along = np.random.default_rng(0), np.ones((count, nodes, nodes)), np.arange(nodes)
    for field in fields:
        for view in (field, field.T) * 3:
            path = np.clip(random.integers(nodes) + random.integers(-1, 2, nodes).cumsum(), 0, nodes - 1)
            view[along, path] = view[along[1:], path[:-1]] = 1000
    return fields


def accuracy(arguments):
    family = load_family("darcy")
    equations, inputs = draw(family, 200, 65, seed=1)
    true = reference(inputs["nu"])
    show("classical", solve_steady(equations, inputs, 200).u, true)
    show("galerkin on 16 fixed sines", on_sines(equations, inputs), true)
    show("galerkin on an untrained network", trained(family, 65, "galerkin", 0)[0].solve(equations, inputs, 200), true)
    for method in arguments.methods:
        model, steps = trained(family, 65, method, arguments.minutes, arguments.seed)
        show(
            f"{method}, {arguments.minutes:g} CPU-minutes", model.solve(equations, inputs, 200), true, f"{steps} steps"
        )
        if method == "galerkin":
            cases = {"the same fields": (equations, inputs), "thin channels": (equations, {"nu": channels(20, 65)})}
            cases |= {f"{nodes} x {nodes} nodes": draw(family, 20, nodes, seed=1) for nodes in (33, 129)}
            for label, case in cases.items():
                judge(label, model, *case)


def judge(label, model, equations, inputs):
    true, count = reference(inputs["nu"]), len(inputs["nu"])
    proposal = model.solve(equations, inputs, count)
    answer = finish(equations, inputs, count, proposal)
    ratio = answer.proposed_error / errors(proposal, true)
    show(f"  {label}, network", proposal, true, f"estimate / error from {ratio.min():.2f} to {ratio.max():.2f}")
    show(f"  {label}, finished where needed", answer.u, true, f"{answer.is_classical.sum()} of {count} finished")


def public(arguments):
    tensors = torch.load(arguments.folder / "darcy_test_32.pt", weights_only=True)
    # The far edges are not stored.
    edges = ((0, 0), (0, 1), (0, 1))
    nu, true = np.pad(1.0 + 17 * tensors["x"].numpy(), edges, "edge"), np.pad(tensors["y"].numpy(), edges)
    family = load_family(PUBLIC)
    equations, _ = draw(family, 1, 33, seed=0)
    show("exact solve on the stored grid", 50 * reference(nu), true)
    model, steps = trained(family, 33, "galerkin", arguments.minutes)
    found = model.solve(equations, {"nu": nu}, len(nu))
    show(f"network, {arguments.minutes:g} CPU-minutes on synthetic fields", found, true, f"{steps} steps")
    show("  against the exact solve", found, 50 * reference(nu))


def amg_routes(fields, true):
    """pyamg's two main solvers, each at the fewest iterations that meet the target."""
    import pyamg

    routes = {}
    for name in ("ruge_stuben_solver", "smoothed_aggregation_solver"):
        for iterations in range(1, 30):

            def solve(matrix, rhs, build=getattr(pyamg, name), iterations=iterations):  # noqa: B008
                return build(matrix).solve(rhs, tol=0, maxiter=iterations, accel="cg")

            if errors(each_field(solve, fields[:4]), true[:4]).mean() <= TARGET:
                break
        routes[f"pyamg {name.removesuffix('_solver')}"] = lambda fields, solve=solve: each_field(solve, fields)
    return routes


def speed(arguments):
    """From the coefficient to the solution, assembly included, after a first call that compiles."""
    family = load_family("darcy")
    model, _ = trained(family, 65, "galerkin", 0)
    for nodes, batch in ((65, 64), (257, 8)):
        equations, inputs = draw(family, batch, nodes, seed=1)
        fields, true = inputs["nu"], reference(inputs["nu"])
        routes = {
            "pdedsl multigrid to 0.5%": lambda nu, e=equations: solve_steady(e, {"nu": nu}, len(nu), TARGET).u,
            "pdedsl multigrid to 1e-8 (default)": lambda nu, e=equations: solve_steady(e, {"nu": nu}, len(nu)).u,
            "pdedsl network (untrained: time only)": lambda nu, e=equations: model.solve(e, {"nu": nu}, len(nu)),
            "SciPy sparse LU": reference,
            **amg_routes(fields, true),
        }
        print(f"{nodes} x {nodes}, ms per solution {'one field':>24} {f'batch of {batch}':>12}   mean error")
        for label, route in routes.items():
            error = errors(route(fields), true).mean()
            one, many = (min(_seconds(route, part) for _ in range(3)) / len(part) for part in (fields[:1], fields))
            print(f"  {label:<40} {1e3 * one:8.2f} {1e3 * many:12.2f}   {error:.1e}", flush=True)


def _seconds(route, fields):
    began = time.perf_counter()
    route(fields)
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    first, second, _ = (commands.add_parser(name) for name in ("accuracy", "public", "speed"))
    first.add_argument("--minutes", type=float, default=3)
    first.add_argument("--seed", type=int, default=0)
    first.add_argument("--methods", nargs="*", default=["galerkin", "soft", "energy", "least-squares"])
    second.add_argument("folder", type=Path)
    second.add_argument("--minutes", type=float, default=1)
    parsed = parser.parse_args()
    {"accuracy": accuracy, "public": public, "speed": speed}[parsed.command](parsed)
