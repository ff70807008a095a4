"""One fit against its truth, as a record that JSON can hold."""

import numpy as np


def compare(value, interval, truth):
    """The error, the half-width and the reach: the error over the distance to the interval's end on the truth's side.

    A null end is no bound. With no interval the reach is None, and with no value so is the error.
    """
    error = None if value is None else value - truth
    if interval is None or (value is None and list(interval) == [None, None]):
        return {"error": error, "half_width": np.inf, "covers": None, "reach": None}
    low = -np.inf if interval[0] is None else interval[0]
    high = np.inf if interval[1] is None else interval[1]
    reach = None
    if value is not None:
        distance = high - value if truth > value else value - low
        reach = abs(error) / distance if distance > 0 else np.inf
    return {"error": error, "half_width": (high - low) / 2, "covers": float(low <= truth <= high), "reach": reach}


def compare_table(problem, found):
    """A function counts once, as the share of its table that covers. Its reach is the worst one away from the steps."""
    at = np.array(found.get("at") or [], float)
    values, intervals = (found.get(key) or [None] * len(at) for key in ("value", "interval"))
    entries = [compare(*entry) for entry in zip(values, intervals, problem.true_function(at).tolist(), strict=True)]
    covers = [entry["covers"] for entry in entries if entry["covers"] is not None]
    away = [entry for entry, is_near in zip(entries, problem.is_near_step(at), strict=True) if not is_near]
    reaches = [entry["reach"] for entry in away if entry["reach"] is not None]
    return {"covers": float(np.mean(covers)) if covers else None, "reach": max(reaches, default=None)}


def judge(problem, signal, seconds=0.0):
    """`signal` is `result.to_json()["signals"][0]`; for a fit that failed, a `status` and a `cause`."""
    found = signal.get("coefficients") or {}
    unknowns = {}
    for name, truth in problem.truth.items():
        entry = found.get(name) or {}
        unknowns[name] = compare(entry.get("value"), entry.get("interval"), truth)
        unknowns[name] |= {"truth": truth, "bound": problem.bounds[name]}
    if function := problem.model.function:
        unknowns[f"{function.name}()"] = compare_table(problem, found.get(function.name) or {})
    record = {"part": problem.part, "seed": problem.seed, **problem.labels, "status": signal["status"]}
    if problem.part in ("small", "omitted"):
        record["visibility"] = problem.visibility
    return record | {
        "said": signal.get("noise"),
        "cause": signal.get("cause"),
        "unknowns": unknowns,
        "seconds": seconds,
    }
