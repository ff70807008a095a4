"""Interruptions, full disks, shared or damaged caches, and text that asks for too much."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import pdedsl

HEAT = (
    "u_t = a*u_xx\nx in [0, 1], 16 cells\nt in [0, 1], 21 frames, step 0.005\nu = 0 on boundary\n"
    "simulate:\n  a = 0.05\n"
)
# Minutes of steps between its two frames.
ENDLESS = "u_t = 1e-9*u_xx\nx in [0, 1], 20000 cells\nt in [0, 1], 2 frames, step 2e-8\nu = 0 on boundary\n"


def start(folder, *arguments, **options):
    command = [sys.executable, "-m", "pdedsl", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=folder, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, **options
    )


def wait_for(process, condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.005)


def test_ctrl_c_stops_a_compiled_loop(tmp_path):
    pdedsl.simulate(ENDLESS.replace("2e-8", "0.1"), tmp_path / "data.npz")
    before = (tmp_path / "data.npz").read_bytes()
    # Under a shell's background job, children inherit an ignored SIGINT.
    process = start(
        tmp_path, "simulate", ENDLESS, "-o", "data.npz", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    wait_for(process, lambda: any(line.startswith("simulating") for line in process.stderr))
    begun = psutil.Process(process.pid).cpu_times().user
    wait_for(process, lambda: psutil.Process(process.pid).cpu_times().user > begun + 2)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 130
    assert os.listdir(tmp_path) == ["data.npz"] and (tmp_path / "data.npz").read_bytes() == before


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_while_writing_keeps_the_earlier_file(tmp_path, how):
    pdedsl.simulate(HEAT, tmp_path / "data.nc")
    before, process = (
        (tmp_path / "data.nc").read_bytes(),
        start(tmp_path, "simulate", HEAT, "-n", 400_000, "-o", "data.nc"),
    )
    wait_for(process, lambda: len(os.listdir(tmp_path)) > 1)
    process.send_signal(how)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (tmp_path / "data.nc").read_bytes() == before and len(os.listdir(tmp_path)) == 1 + (how == signal.SIGKILL)
    pdedsl.simulate(HEAT, tmp_path / "data.nc")
    assert os.listdir(tmp_path) == ["data.nc"]


def test_a_kill_while_a_model_is_saved_keeps_the_earlier_one(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "model_1", tmp_path / "kept.model")
    before, process = (folder / "model.json").read_bytes(), start(tmp_path, "train", HEAT, "-n", 8, "-o", "kept.model")
    wait_for(process, lambda: list(tmp_path.glob(".*/weights.safetensors")))
    process.kill()
    process.communicate()
    assert (folder / "model.json").read_bytes() == before
    pdedsl.load_model(folder).save(folder)
    assert os.listdir(tmp_path) == ["kept.model"]


@pytest.mark.parametrize(("name", "signals"), [("data.npz", 500), ("data.nc", 500), ("data.nc", 400_000)])
def test_a_full_disk_keeps_the_earlier_file(cli, tmp_path, name, signals):
    pdedsl.simulate(HEAT, tmp_path / name)
    before, room = (tmp_path / name).read_bytes(), 200 * signals
    done = cli(
        "simulate",
        HEAT,
        "-o",
        name,
        "-n",
        signals,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert done.returncode == 2 and "cannot write" in done.stderr
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_bytes() == before


@pytest.mark.slow
def test_a_killed_shared_damaged_or_unusable_cache_only_costs_time(tmp_path):
    expected = pdedsl.simulate(HEAT)["u"]

    def launch(name, cache=tmp_path / "cache"):
        return start(tmp_path, "simulate", HEAT, "-o", f"{name}.npz", env=os.environ | {"PDEDSL_CACHE": str(cache)})

    def run_together(**caches):
        for name, process in [(name, launch(name, cache)) for name, cache in caches.items()]:
            assert "Traceback" not in process.communicate()[1] and process.returncode == 0
            np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npz")["u"], expected)

    killed = launch("killed")
    wait_for(killed, lambda: list(tmp_path.glob("cache/*/*/*.nbi")))
    killed.kill()
    killed.communicate()
    run_together(first=tmp_path / "cache", second=tmp_path / "cache")
    entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert len(entries) > 4
    for path in entries:
        path.write_bytes(path.read_bytes()[:40])
    run_together(damaged=tmp_path / "cache", unusable=tmp_path / "first.npz" / "not a folder")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u_t = 9^9^9*u_xx", "exponent"),
        ("u_t = " + "(" * 10_000 + "u_xx" + ")" * 10_000, "nested"),
        ("u_t = u_xx\nx in [0, 1], 1000000000 cells", "50,000,000"),
        ("u_t = u_xx\nt in [0, 1], step 1e-12", "steps"),
        ("u_t = u_" + "x" * 50, "order 50"),
        ("u_t = u_xx + " + "u + " * 30_000 + "1", "characters"),
        ("u_t = f30*u_xx\nf0 = u\n" + "\n".join(f"f{k + 1} = f{k}*sin(f{k})" for k in range(30)), "grows past"),
        ("u_t = u_xx\nx in [0, 1], 40000000 cells\nt in [0, 1], 9000000 frames", "memory"),
    ],
    ids=lambda value: value[:16],
)
def test_text_past_a_limit_is_refused_under_a_cap_on_memory_and_time(cli, tmp_path, text, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    (tmp_path / "family.pde").write_text(text)
    done = cli("simulate", "family.pde", "-o", "data.npz", preexec_fn=cap, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_inside_a_library_call_that_never_returns(how):
    # A hash lets go of the interpreter while it works, as NumPy and SuperLU do.
    script = (
        "import hashlib\nfrom pdedsl.cli.stopping import stop_on_signals\nstop_on_signals()\nprint(flush=True)\n"
        "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            begun = psutil.Process(process.pid).cpu_times().user
            wait_for(process, lambda: psutil.Process(process.pid).cpu_times().user > begun + 0.2)
            process.send_signal(how)
            assert process.wait(30) == 128 + how
        finally:
            process.kill()
