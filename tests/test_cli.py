import json
import os
import subprocess
import sys

import numpy as np
import pytest

import pdedsl

HEAT = (
    "u_t = a*u_xx\nx in [0, 1], 16 cells\nt in [0, 1], 21 frames, step 0.005\nu = 0 on boundary\n"
    "simulate:\n  a ~ uniform(0.02, 0.1)\n"
)


def test_the_main_job_from_end_to_end(cli, tmp_path):
    (tmp_path / "heat.pde").write_text(HEAT)
    trained = cli("train", "heat.pde", "-n", 30, "--json")
    assert json.loads(trained.stdout)["parameter_mse"] < 1e-10 and "assumed: u ~ gp" in trained.stderr
    assert cli("simulate", "heat.pde", "-o", "data.nc", "-n", 2, "--set", "a=0.07", "--until", 0.3).returncode == 0
    signals = json.loads(cli("predict", "heat.model", "data.nc", "--until", 2, "-o", "forecast.npz", "--json").stdout)[
        "signals"
    ]
    assert [signal["status"] for signal in signals] == ["ok", "ok"]
    assert signals[0]["coefficients"]["a"]["value"] == pytest.approx(0.07, rel=1e-6)
    assert np.load(tmp_path / "forecast.npz")["u"].shape == (2, 41, 16)
    assert "prediction MSE" in cli("evaluate", "heat.model", "data.nc").stdout


def test_a_mistake_in_a_family_exits_2_with_a_caret(cli, tmp_path):
    (tmp_path / "bad.pde").write_bytes(b"# heat\r\nu_t = kapa*u_xx\r\nunknown kappa\r\n")
    done = cli("check", "bad.pde")
    assert done.returncode == 2 and not done.stdout
    assert done.stderr.splitlines() == [
        "error: bad.pde:2:7: unknown name 'kapa'",
        "  u_t = kapa*u_xx",
        "        ^^^^",
        "  hint: did you mean 'kappa'?",
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda u, t: (u[:, :, :-1], t), "shape"),
        (lambda u, t: (np.where(u == u.max(), np.inf, u), t), "infinite"),
        (lambda u, t: (u[:, :1], t[:1]), "too few frames"),
        (lambda u, t: (u * np.array([1, np.nan])[:, None, None], t), "signal 1"),
    ],
)
def test_bad_data_get_their_cause_named(tmp_path, change, cause):
    data = pdedsl.simulate(HEAT, n=2)
    u, t = change(data["u"].values, data["t"].values)
    np.savez(tmp_path / "bad.npz", u=u, t=t, x=data["x"].values)
    with pytest.raises(pdedsl.InputError, match=cause):
        pdedsl.fit(HEAT, tmp_path / "bad.npz", output=tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"set": {"a": -1}}, "well-posed"),
        ({"set": {"A": 1}}, "did you mean 'a'"),
        ({"scheme": "exponential"}, "periodic"),
        ({"n": 10**12}, "memory"),
    ],
)
def test_bad_options_get_their_cause_named(options, cause):
    with pytest.raises(pdedsl.InputError, match=cause):
        pdedsl.simulate(HEAT, **options)


def test_an_output_never_replaces_an_input(tmp_path):
    pdedsl.simulate(HEAT, tmp_path / "data.npz")
    with pytest.raises(pdedsl.InputError, match="would replace the input"):
        pdedsl.fit(HEAT, tmp_path / "data.npz", output=tmp_path / "data.npz")


def test_no_usable_result_exits_1_and_writes_nothing(cli, tmp_path):
    done = cli("simulate", HEAT.replace("a*u_xx", "a*u_xx + 9*exp(u)"), "-o", "data.npz")
    assert done.returncode == 1 and "blew up" in done.stderr and not os.listdir(tmp_path)


def test_simulate_and_fit_load_no_torch():
    program = f"import sys, pdedsl; pdedsl.fit({HEAT!r}, pdedsl.simulate({HEAT!r})); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_check_loads_none_of_the_heavy_libraries():
    program = (
        "import sys, pdedsl; pdedsl.check('burgers'); print({'torch', 'numba', 'xarray', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
