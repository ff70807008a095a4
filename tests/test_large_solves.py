"""Tiled threads and torch tensors run the same steppers as the compiled blocks, and give the same numbers."""

import numpy as np
import pytest
import torch

import pdedsl
from pdedsl.codegen import kernels
from pdedsl.solve import finite
from pdedsl.solve.backends import strips, wide
from pdedsl.solve.backends.devices import Placement

PLANE = "x in [0, 1], 200 {0}\ny in [0, 1], 180 {0}\nt in [0, 0.002], 3 frames, step 0.00001\n"
LINE = "x in [0, 1], 24 points\nt in [0, 0.2], 6 frames"
LAW = "\nunknown a, b(u)\nsimulate:\n  a ~ uniform(0.05, 0.1)\n  b(u) ~ gp(length=1)\n  u ~ gp(length=0.2)"


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(
    ("equation", "nodes"),
    [
        ("u_t = a*laplace(u) + b(u)*u_x + sin(900*t + x)\nperiodic x, y", "points"),
        ("u_t = a*laplace(u) + b(u) + 0.01*u_xy\nu = sin(900*t) + y on boundary", "points"),
        ("u_t = a*laplace(u) - 1e-7*u_xxxx + b(u)*x\nno flux at x = 0\nno flux at x = 1\nperiodic y", "cells"),
    ],
)
@pytest.mark.slow
def test_tiles_give_what_plain_steps_give(monkeypatch, threads, equation, nodes):
    family, orders, obey = f"{equation}\n{PLANE.format(nodes)}{LAW}", [], wide.WideBlock._run
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setattr(wide, "_WORK_FOR_A_THREAD", 1)
    monkeypatch.setattr(wide, "_CACHE_BYTES", 100_000)
    monkeypatch.setattr(wide.WideBlock, "_run", lambda *arguments: orders.append(obey(*arguments)))
    tiled = pdedsl.simulate(family)["u"]
    assert orders and abs(tiled[0, -1] - tiled[0, 0]).max() > 1e-3
    monkeypatch.setattr(finite, "_TILED", np.inf)
    monkeypatch.setattr(finite, "_WIDE", np.inf)
    np.testing.assert_allclose(tiled, pdedsl.simulate(family)["u"], atol=1e-12)


def test_tiles_follow_the_heat_equation():
    start = "u = cos(2*pi*x)*cos(pi*y) at t = 0\nno flux on boundary"
    data = pdedsl.simulate(f"u_t = 0.3*laplace(u)\n{PLANE.format('cells')}{start}")
    exact = np.exp(-1.5 * np.pi**2 * data.t) * np.cos(2 * np.pi * data.x) * np.cos(np.pi * data.y)
    np.testing.assert_allclose(data["u"][0], exact, atol=1e-5)


@pytest.mark.parametrize(("long", "short"), [(200, 176), (200, 178), (5500, 6)])
def test_rows_of_any_length_follow_a_decaying_mode(long, short):
    data = pdedsl.simulate(
        f"u_t = -0.001*u_yyyy\nx in [0, 1], {long} cells\ny in [0, {short}], {short} cells\n"
        f"t in [0, 100], 2 frames, step 1\nperiodic x\nu_y = 0 on boundary\nu_yyy = 0 on boundary\n"
        "u = cos(pi*y/2) at t = 0"
    )
    # The five-point stencil multiplies this mode by (2 - 2 cos(pi/2))^2.
    np.testing.assert_allclose(data["u"][0, -1, 7], (1 - 0.004) ** 100 * np.cos(np.pi * data.y / 2), atol=1e-12)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(
    "text",
    [
        "u_t = 0.1*laplace(u) + v + sin(9*t + x)\nv_t = 0.05*laplace(v) - u*v\nperiodic x, y",
        "u_t = 0.1*laplace(u) + 0.01*u_xy - u^3\nu = sin(9*t) + y on boundary",
    ],
)
def test_strips_give_what_whole_stages_give(monkeypatch, threads, text):
    family = f"{text}\nx in [0, 1], 301 points\ny in [0, 1], 90 points\nt in [0, 0.02], 3 frames"
    whole, rounds, each = pdedsl.simulate(family, scheme="chebyshev"), [], strips.StripBlock._each
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setattr(finite, "_STRIP", 1000)
    monkeypatch.setattr(strips.StripBlock, "_each", lambda *arguments: rounds.append(each(*arguments)))
    split = pdedsl.simulate(family, scheme="chebyshev")
    assert rounds and abs(whole["u"][0, -1] - whole["u"][0, 0]).max() > 1e-3
    np.testing.assert_allclose(split["u"], whole["u"], atol=1e-9)


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "scheme", "error"),
    [
        (f"u_t = a*u_xx + b(u)*u_x\n{LINE}, step 0.002\nu = sin(9*t) at x = 0\nu_x = u at x = 1{LAW}", None, 1e-12),
        (f"u_t = (a*u_x)_x + b(u) + x*t\n{LINE}\nu = t on boundary{LAW}", "chebyshev", 1e-4),
        (f"u_t = a*u_xx + b(u)*u_x\n{LINE}\nperiodic x{LAW}", "upwind", 1e-3),
        (
            "u_tt = a*laplace(u)\nx in [0, 1]\ny in [0, 1], 12 cells\nt in [0, 0.1], 3 frames\nu = 0 on boundary",
            "explicit",
            1e-3,
        ),
        (
            f"u_t = 0.01*u_xx + a*u^2\n{LINE}\nperiodic x\nu = 1 at t = 0\nsimulate:\n  a ~ uniform(0, 12)",
            "explicit",
            1e-2,
        ),
    ],
)
def test_tensors_give_what_the_compiled_solver_gives(monkeypatch, device, family, scheme, error):
    compiled, solves = pdedsl.simulate(family, n=5, scheme=scheme, device="cpu"), []
    monkeypatch.setattr(Placement, "device_for", lambda *_: solves.append(None) or torch.device(device))
    on_tensors = pdedsl.simulate(family, n=5, scheme=scheme)
    assert solves and list(on_tensors["signal_status"]) == list(compiled["signal_status"])
    np.testing.assert_allclose(on_tensors["u"], compiled["u"], atol=error, rtol=error)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize(("device", "cause"), [("cuda", "no GPU"), ("gpu", "auto, cpu or cuda")])
def test_a_device_that_is_not_there_is_refused(device, cause):
    with pytest.raises(pdedsl.InputError, match=cause):
        pdedsl.simulate("heat", device=device)


def test_other_numbers_bounds_and_counts_compile_nothing():
    text = (
        "u_t = K*u_xx + b(u)*u_x - {}*u + {}*sin(x)\nK = {}\nx in [0, {}], {} cells\nt in [0, 1], 5 frames, step 0.01\n"
        "u = {} on boundary\nunknown b(u) in [-{}, 99]\nsimulate:\n  b(u) = -{}*u\n  u ~ gp(length=3)"
    )
    first = pdedsl.simulate(text.format(0.3, 0.7, 0.17, 20, 40, 0.4, 50, 1.5), n=3)
    compiled = kernels.compile_kernels.cache_info().misses
    second = pdedsl.simulate(text.format(0.9, 0.2, 1.3, 25, 50, 2.5, 70, 0.6), n=40)
    assert kernels.compile_kernels.cache_info().misses == compiled
    assert first["u"][0, -1, 0] < 1 < 2 < second["u"][0, -1, 0]
