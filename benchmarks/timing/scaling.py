"""Two threads against one, and ten times the signals, frames or points against the usual number."""

import json
import sys
from functools import partial

import pdedsl
from timing import FAMILIES, FILM, fisher_plane, run, seconds

RIVER, AQUIFER = ((FAMILIES / f"{name}.pde").read_text() for name in ("river", "leaky_aquifer"))


def threaded():
    signals, model = pdedsl.simulate(RIVER, n=4000, noise=0.02), pdedsl.train(RIVER, n=200, noise=0.02)
    early, few = signals.isel(t=slice(13)).copy(deep=True), pdedsl.simulate(FILM, n=16, noise=0.02)
    jobs = {
        "simulate 10,000 of burgers": lambda: pdedsl.simulate("burgers", n=10_000),
        "simulate 10,000 of river": lambda: pdedsl.simulate(RIVER, n=10_000, noise=0.02),
        "simulate 200 of thin film": lambda: pdedsl.simulate(FILM, n=200),
        "simulate 1,000 of aquifer": lambda: pdedsl.simulate(AQUIFER, n=1000),
        "simulate one of 1024 x 1024 by FTCS": lambda: pdedsl.simulate(fisher_plane(1024, 8000)),
        "simulate one of 1024 x 1024, no declared step": lambda: pdedsl.simulate(fisher_plane(1024, 4000, 5, False)),
        "fit 16 of thin film": lambda: pdedsl.fit(FILM, few),
        "train on 4,000 of river": lambda: pdedsl.train(RIVER, signals),
        "predict 4,000 of river, with forecasts": lambda: pdedsl.predict(model, early).forecast,
    }
    return {label: seconds(job, 2) for label, job in jobs.items()}


def river(signals=1, frames=1, points=1, length=1):
    """The step is stable on the finest grid, so that all sizes take as many."""
    text = RIVER.replace("12], 48 cells", f"{12 * length}], {48 * points * length} cells").replace(
        "= 12", f"= {12 * length}"
    )
    return text.replace("3], 61 frames, step 0.01", f"1], {60 * frames + 1} frames, step 1/2400"), 50 * signals


def sized(**factors):
    family, count = river(**factors)
    data, model = pdedsl.simulate(family, n=count, noise=0.02), pdedsl.train(family, n=16, noise=0.02)
    early = data.isel(t=slice(data.sizes["t"] // 5 + 1)).copy(deep=True)
    jobs = {
        "simulate": partial(pdedsl.simulate, family, n=20 * count),
        "train": partial(pdedsl.train, family, data),
        "predict": partial(pdedsl.predict, model, early),
    }
    return {name: seconds(job, 2) for name, job in jobs.items()}


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(threaded()))
elif __name__ == "__main__":
    one, two = (
        json.loads(run([sys.executable, "-m", "timing.scaling", "threads"], OMP_NUM_THREADS=n).output) for n in (1, 2)
    )
    for label in one:
        print(
            f"{label}: {one[label]:.3g} s, on two threads {two[label]:.3g} s, ratio {one[label] / two[label]:.2f}",
            flush=True,
        )
    usual = sized()
    for what in ("signals", "frames", "points", "length"):
        ratios = ", ".join(f"{name} {taken / usual[name]:.1f}" for name, taken in sized(**{what: 10}).items())
        print(f"ten times the {what}: {ratios} times as long", flush=True)
