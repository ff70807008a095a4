"""Each feature through both doors, at a usual size and at ten times that, on families that nothing was tuned to.

Cold is with an empty cache of compiled code, and for Python it includes the imports. `FEATURES=fit,train` picks some.
"""

import os
import sys
import tempfile
from pathlib import Path

from timing import FAMILIES, FILM, PDEDSL, run

RIVER, PLATE, AQUIFER = (str(FAMILIES / f"{name}.pde") for name in ("river", "cooling_plate", "leaky_aquifer"))
PROGRAM = """
import time
for _ in range(2):
    began = time.perf_counter()
    import pdedsl
    pdedsl.{}(*{!r}, **{!r})
    print(time.perf_counter() - began)
"""


def jobs(k):
    """(label, function, arguments, options), at k times the usual size. Later jobs read what earlier ones wrote."""
    noisy = {"noise": 0.02, "seed": 1}
    return [
        *[("", "check", [RIVER], {}), ("", "show", [RIVER, "solver"], {})] * (k == 1),
        (f"river, {1000 * k:,} signals", "simulate", [RIVER], {"output": "river.nc", "n": 1000 * k, **noisy}),
        (
            f"river to t = 0.6, {200 * k:,}",
            "simulate",
            [RIVER],
            {"output": "early.npz", "n": 200 * k, "until": 0.6, **noisy},
        ),
        (f"thin film, {k} to CSV", "simulate", [str(FILM)], {"output": "film.csv", "n": k, **noisy}),
        (f"plate, {k}", "simulate", [PLATE], {"output": "plate.nc", "n": k, **noisy}),
        (f"aquifer, {100 * k:,}", "simulate", [AQUIFER], {"output": "aquifer.nc", "n": 100 * k}),
        (f"thin film, {k} from CSV", "fit", [str(FILM), "film.csv"], {"output": "fit.nc", "report": "fit.html"}),
        (f"plate, {k}", "fit", [PLATE, "plate.nc"], {}),
        (f"river, {1000 * k:,}", "train", [RIVER], {"data": "river.nc", "output": "river.model"}),
        (
            f"aquifer, {100 * k:,}, 2 epochs",
            "train",
            [AQUIFER],
            {"data": "aquifer.nc", "output": "aquifer.model", "epochs": 2},
        ),
        (f"river, {200 * k:,}", "predict", ["river.model", "early.npz"], {"output": "forecast.nc"}),
        (f"aquifer, {100 * k:,}", "predict", ["aquifer.model", "aquifer.nc"], {"output": "heads.nc"}),
        (f"river to t = 0.6, {200 * k:,}", "evaluate", ["river.model", "early.npz"], {"context": 0.5}),
        (f"river, {100 * k:,}, 2 epochs", "compare", [RIVER], {"n": 100 * k, "epochs": 2}),
        (f"river, one of {1000 * k:,}", "plot", ["river.nc"], {"output": "river.png"}),
    ]


def main(kept):
    print(
        "| Command | Input | Shell, cold | Shell, warm | Python, cold | Python, warm | Peak MB |\n" + "|---" * 7 + "|"
    )
    wanted = os.environ.get("FEATURES")
    for k in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for number, (label, name, arguments, options) in enumerate(jobs(k), -len(jobs(k))):
                flags = [
                    f"{'-' * min(2, len(key))}{key}{'=' * (len(key) > 1)}{value}" for key, value in options.items()
                ]
                shell, python = (
                    [*PDEDSL, name, *arguments, *flags],
                    [sys.executable, "-c", PROGRAM.format(name, arguments, options)],
                )
                if wanted and name not in wanted.split(","):
                    run(shell, folder) if name in ("simulate", "train") else None
                    continue
                # Compiling takes as long at any size, so the large inputs reuse what the usual ones compiled.
                caches = {door: Path(kept, f"{door}{number}") for door in ("shell", "python")}
                runs = [run(shell, folder, PDEDSL_CACHE=caches["shell"]) for _ in range(1 + (k == 1))]
                first, again = map(float, run(python, folder, PDEDSL_CACHE=caches["python"]).output.split())
                cold, warm = [f"{runs[0].seconds:.1f}", f"{first:.1f}"] if k == 1 else ["", ""], runs[-1]
                times = f"{cold[0]} | {warm.seconds:.1f} | {cold[1]} | {again:.2g}"
                print(f"| `{name}` | {label} | {times} | {warm.megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as caches:
        main(caches)
