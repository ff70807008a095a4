"""Clocks that the parts of `speed.py` share."""

import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

FAMILIES = Path(__file__).resolve().parent / "families"
FILM = FAMILIES.parents[1] / "families" / "thin_film.pde"
PDEDSL = [sys.executable, "-m", "pdedsl"]

logging.disable(logging.WARNING)
warnings.simplefilter("ignore")


def seconds(work, repeats=3):
    """The best of a few runs after one to warm up."""
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def show(label, ours, peer, theirs):
    print(f"{label}: {ours:.3g} s, {peer} {theirs:.3g} s, ratio {theirs / ours:.1f}", flush=True)


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(command, folder=None, limit=None, **variables):
    """A whole process: its wall time and its peak resident memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, environment = time.perf_counter(), os.environ | {name: str(v) for name, v in variables.items()}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=errors, preexec_fn=limit)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - began
        output.seek(0), errors.seek(0)
        assert status == 0, (command, errors.read()[-3000:])
        return Run(elapsed, usage.ru_maxrss * 1024 / 1e6, output.read(100_000))


def fisher_plane(nodes, steps, frames=5, declared=True):
    """Fisher-KPP in a closed square, for as long as `steps` steps of FTCS take at 80% of their limit."""
    step = 0.2 / nodes**2 / 0.01
    return (
        f"u_t = D*laplace(u) + r*u*(1 - u)\nx in [0, 1], {nodes} cells\ny in [0, 1], {nodes} cells\n"
        f"t in [0, {step * steps}], {frames} frames{f', step {step}' * declared}\nno flux on boundary\n"
        "simulate:\n  D = 0.01\n  r = 1\n  u ~ gp(length=0.05, min=0, max=1)\n"
    )
