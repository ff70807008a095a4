"""The PDExplain paper reproduced: its table and figures, and long runs of its network.

    python benchmarks/paper.py [table] [constant] [burgers] [noisy]

With no argument it runs all four parts, in about 75 minutes. Pictures go to docs/figures. Budgets count CPU time on
one thread, so that other work on the machine does not shorten them.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import sys
import time
from pathlib import Path

import numpy as np

import pdedsl
from pdedsl.api.splitting import split_data
from pdedsl.api.training import train_method
from pdedsl.language.load import load_family
from pdedsl.learn.loop import Budget
from pdedsl.learn.published.settings import Sizes
from pdedsl.report.comparison import Run
from pdedsl.report.figures import panels, save_figure

FIGURES = Path(__file__).resolve().parents[1] / "docs" / "figures"
LONG_RUNS = {"constant": ("constant", 0.0), "burgers": ("burgers", 0.0), "noisy": ("burgers", 0.05)}
LONG_MINUTES, TABLE_MINUTES, SWEEP_MINUTES = 20, 1.5, 0.25


def table():
    for family in ("constant", "burgers"):
        comparison = pdedsl.compare(family, minutes=TABLE_MINUTES, clock=time.process_time)
        print(f"{family}\n{comparison}", flush=True)
        for title, figure in comparison.figures().items():
            if title.startswith(("Truth", "Error against horizon", "The function")) or (family, title[-1]) == (
                "constant",
                "a",
            ):
                save_figure(figure, FIGURES / f"{family}-{'-'.join(title.lower().split()[:3])}.png")
    sweeps = {"size": [100, 1000, 3000], "context": [0.05, 0.1, 0.2, 0.4]}
    swept = pdedsl.compare(
        "constant", methods=["default", "di"], n=3000, noise=0.01, sweeps=sweeps, minutes=SWEEP_MINUTES
    )
    print(swept, flush=True)
    for title, figure in swept.figures().items():
        if title.startswith("Errors against"):
            save_figure(figure, FIGURES / f"constant-{title.split()[2]}-sweep.png")


def long_run(name):
    family, noise = LONG_RUNS[name]
    split = split_data(load_family(family), None, 10_000, noise, 0, {})
    curve = []

    def watch(model, seconds):
        if seconds - (curve[-1][0] if curve else -60) >= 60:
            scores = split.score(model)
            curve.append((seconds, scores.parameter_mse, scores.prediction_mse))
            print("  {:.0f} s: parameter MSE {:.3g}, prediction MSE {:.3g}".format(*curve[-1]), flush=True)

    runs = {}
    train_method("default", split, 0.2, Budget(epochs=1), Sizes())  # Fills the cache of compiled kernels.
    for method in ("default", "paper"):
        began = time.process_time()
        model = train_method(method, split, 0.2, Budget(minutes=LONG_MINUTES, clock=time.process_time), Sizes(), watch)
        history = model.settings["history"]
        seconds = history[-1][0] if method == "paper" else time.process_time() - began
        run = runs[method] = Run(split.score(model), seconds, 0, history)
        scores = f"parameter MSE {run.scores.parameter_mse:.3g}, prediction MSE {run.scores.prediction_mse:.3g}"
        print(
            f"{name}, {method}: {scores}, R² {run.r_squared()}, {seconds:.1f} s, {len(history)} epochs, "
            f"{run.scores.failed} failed",
            flush=True,
        )
    paper = runs["paper"]
    curve = np.array([*curve, (paper.training_seconds, paper.scores.parameter_mse, paper.scores.prediction_mse)])
    print(
        f"{name}: the paper's best scores {curve[:, 1:].min(axis=0)}; "
        f"time ratio {paper.training_seconds / runs['default'].training_seconds:.0f}"
    )
    figure, (axes,) = panels(1)
    axes.semilogy(curve[:, 0] / 60, curve[:, 1:], ".-", label=["parameter MSE", "prediction MSE"])
    axes.set(title=f"{family}, {noise:.0%} noise", xlabel="CPU minutes")
    axes.legend()
    save_figure(figure, FIGURES / f"{name}-learning-curve.png")


if __name__ == "__main__":
    FIGURES.mkdir(exist_ok=True)
    for part in sys.argv[1:] or ["table", *LONG_RUNS]:
        table() if part == "table" else long_run(part)
