"""The steps of FTCS: each signal takes the declared one, or a whole fraction of it where stability asks for that."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdedsl.data.stream import as_index
from pdedsl.solve.time.job import BLEW_UP, OK, Job

# From states (signal, node), their parameters, and whether all may count as one: the longest stable steps.
Stable = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


def march_stably(
    job: Job, group: int, step: float, most_steps: int, stable: Stable, march: Callable[[np.ndarray, float], None]
) -> None:
    """`march` takes signals and their step. The first of each `group` decides for all of it."""
    horizon = float(job.times[-1] - job.times[0]) or 1.0
    declared = min(step, float(np.diff(job.times).max(initial=0)) or 1.0)
    members = np.arange(len(job.start)).reshape(-1, group or 1)

    def fractions(states: np.ndarray, leaders: np.ndarray) -> np.ndarray:
        rows = as_index(leaders)
        for pooled in (True, False):
            ratio = np.broadcast_to(declared / stable(states[rows], job.parameters[rows], pooled), len(leaders))
            if (ratio <= 1).all():
                break
        return np.where(ratio <= 1, 1, np.ceil(1.25 * ratio))

    parts = fractions(job.start, members[:, 0])
    for retry in range(4):
        hopeless = ~(parts * horizon / declared <= most_steps)
        job.status[members[hopeless]] = BLEW_UP
        members, parts = members[~hopeless], parts[~hopeless]
        job.status[members] = OK
        for part in np.unique(parts):
            march(members[parts == part].ravel(), declared / part)
        # The state may have grown stiffer on the way; only a blow-up that outlasts shorter steps is real.
        failed = job.status[members[:, 0]] != OK
        needed = 4 * parts
        if not failed.all():
            needed[~failed] = fractions(job.last, members[~failed, 0])
        again = needed > 1.25 * parts
        if not again.any() or retry == 3:
            job.status[members[again]] = BLEW_UP
            return
        members, parts = members[again], np.minimum(needed, 16 * parts)[again]
