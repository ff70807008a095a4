"""The same jobs on all cores and on a GPU, warm."""

from functools import partial

import pdedsl
from timing import fisher_plane, seconds, show

JOBS = {
    "simulate 10,000 of burgers": partial(pdedsl.simulate, "burgers", n=10_000),
    "simulate 1024 x 1024, 52,000 steps of FTCS": partial(pdedsl.simulate, fisher_plane(1024, 52_000)),
    "the same with no declared step": partial(pdedsl.simulate, fisher_plane(1024, 52_000, declared=False)),
    "simulate 4096 x 4096, 4,000 steps of FTCS": partial(pdedsl.simulate, fisher_plane(4096, 4000, 2)),
    "train burgers": partial(pdedsl.train, "burgers"),
    "train the paper's network, 5 epochs": partial(pdedsl.train, "burgers", method="paper", epochs=5),
    "train darcy, 200 steps": partial(pdedsl.train, "darcy", n=400, epochs=2),
}

if __name__ == "__main__":
    for label, job in JOBS.items():
        on_gpu, on_cpu = (seconds(partial(job, device=device), 1) for device in ("cuda", "cpu"))
        show(f"{label}, GPU", on_gpu, "CPU", on_cpu)
