"""How large the data are and how much they change, from which the natural sizes of the unknowns follow."""

from __future__ import annotations

import numpy as np

from pdedsl.data.observations import Observations
from pdedsl.language.family import Family

_SIGNALS = 8


def magnitudes_of(family: Family, data: Observations) -> tuple[dict[str, float], dict[str, float]]:
    """The typical size and the typical change of each name that the data or the domain show."""
    if data.runs is not None:
        # A fast run is also a short one, so the largest of each would describe none of them.
        runs = [data.select_signals(np.flatnonzero(data.runs == run)) for run in np.unique(data.runs)[:_SIGNALS]]
        each = [magnitudes_of(family, run.of_one_run()) for run in runs]
        return _typical([sizes for sizes, _ in each]), _typical([changes for _, changes in each])
    sizes, changes = dict[str, float](), dict[str, float]()
    for name, array in data.values.items():
        values = array[:_SIGNALS][~np.isnan(array[:_SIGNALS])]
        values = values.imag if np.iscomplexobj(values) else values
        sizes[name] = float(np.quantile(abs(values), 0.9)) if len(values) else 0.0
        changes[name] = float(np.diff(np.quantile(values, [0.02, 0.98]))[0] / 3) if len(values) else 0.0
    # A hidden field is taken to be like the others. Anything else that is hidden follows from the equations.
    fields = [field.name for field in family.fields if not field.is_lumped]
    for table in (sizes, changes):
        if seen := [table[name] for name in fields if name in table]:
            table |= {name: table.get(name) or max(seen) or 1.0 for name in fields}
    times = [data.times[0], data.times[-1], *(start.time for start in family.starts)]
    sizes |= {name: float(np.nanmean(abs(given))) for name, given in data.given.items()} | {
        "t": float(max(map(abs, times)))
    }
    changes["t"] = float(np.ptp(times))
    for axis in (axis for axis in family.axes if axis.window or not axis.is_unbounded):
        sizes[axis.name], changes[axis.name] = max(map(abs, axis.ends)), (axis.ends[1] - axis.ends[0]) / 6
    return sizes, changes


def _typical(tables: list[dict[str, float]]) -> dict[str, float]:
    """The geometric mean of each name's values, but for zeros."""
    values = {name: [table[name] for table in tables if table.get(name, 0) > 0] for table in tables for name in table}
    return {name: float(np.exp(np.log(own).mean())) if own else 0.0 for name, own in values.items()}
