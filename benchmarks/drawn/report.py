"""The figures of many records, overall and by slice, beside their targets."""

from collections import Counter, defaultdict

import numpy as np

WEAK = 0.2  # A constant whose bound is over this share of its value may be called unidentifiable.
FAR = 2.5  # Under `ok`, no truth may lie beyond so many times the distance to its interval's end.
VISIBLE = 5  # An omission that stands out by fewer deviations can hardly be told from noise.

# The table's columns, and the targets as (figure, lowest, highest).
COLUMNS = {
    "problems": ("count", "right", "intervals", "coverage", "determined", "error/bound", "width/bound", "seconds"),
    "small": ("count", "intervals", "coverage", "width/error", "misfit", "seconds"),
    "leading": ("count", "misfit", "seconds"),
    "omitted": ("count", "ok but misses", "coverage", "misfit", "seconds"),
}
TARGETS = {
    "problems": [
        ("right", 0.95, 1),
        ("coverage", 0.92, 0.98),
        ("far", 0, 0),
        ("error/bound", 0, 1.3),
        ("width/bound", 0, 3),
    ],
    "small": [("coverage", 0.85, 1), ("width/error", 0, 5)],
    "leading": [("misfit", 0.95, 1)],
    "omitted": [("ok but misses", 0, 0.05)],
}
SHARES = ("right", "coverage", "misfit", "ok but misses")


def mean(values):
    return float(np.mean(values)) if len(values) else np.nan


def median(values):
    return float(np.median(values)) if len(values) else np.nan


def rms(values):
    return mean(np.square(values)) ** 0.5


def is_weak(unknown):
    return "bound" in unknown and unknown["bound"] > WEAK * unknown["truth"]


def is_right(record):
    if record["status"] == "unidentifiable":
        return any(map(is_weak, record["unknowns"].values()))
    return record["status"] == "ok"


def is_far(record):
    return record["status"] == "ok" and any((u["reach"] or 0) > FAR for u in record["unknowns"].values())


def is_ok_but_misses(record):
    return record["status"] == "ok" and any(u["covers"] == 0 for u in record["unknowns"].values())


def summarise(records):
    """The figures of some records. A constant without an interval has an infinite width, and no part in coverage."""
    unknowns = [unknown for record in records for unknown in record["unknowns"].values()]
    covers = [u["covers"] for u in unknowns if u["covers"] is not None]
    constants = [u for u in unknowns if "bound" in u]
    determined = [u for u in constants if not is_weak(u)]
    relative_error = rms([u["error"] / u["truth"] for u in constants if u["error"] is not None])
    return {
        "count": len(records),
        "statuses": dict(Counter(record["status"] for record in records).most_common()),
        "right": mean([is_right(record) for record in records]),
        "misfit": mean([record["status"] == "misfit" for record in records]),
        "ok but misses": mean([is_ok_but_misses(record) for record in records]),
        "far": sum(map(is_far, records)),
        "intervals": len(covers),
        "no interval": len(unknowns) - len(covers),
        "coverage": mean(covers),
        "determined": len(determined),
        "no value": sum(u["error"] is None for u in determined),
        "error/bound": rms([u["error"] / u["bound"] for u in determined if u["error"] is not None]),
        "width/bound": median([u["half_width"] / u["bound"] for u in determined]),
        "width/error": median([u["half_width"] / u["truth"] for u in constants]) / relative_error,
        "seconds": median([record["seconds"] for record in records]),
    }


def band(count, edges):
    above = np.searchsorted(edges, count, side="right")
    return f"{edges[above - 1]:3} to {edges[above] - 1}"


def slices(records):
    groups = defaultdict(lambda: defaultdict(list))
    for record in records:
        labels = {key: record[key] for key in ("omission", "family", "noise", "start") if key in record}
        labels["sensors"] = band(record["sensors"], (1, 4, 10, 25, 61))
        labels["frames"] = "steady" if record["frames"] == 1 else band(record["frames"], (5, 20, 60, 150, 401))
        if "visibility" in record:
            labels["omission is"] = "visible" if record["visibility"] > VISIBLE else "hidden by noise"
        for key, label in labels.items():
            groups[key][label].append(record)
    return {f"{key} {label}": group[label] for key, group in groups.items() for label in sorted(group)}


def show(name, value):
    if name in SHARES:
        return f"{value:.1%}"
    return str(value) if isinstance(value, int) else f"{value:.2f}"


def describe(record):
    """One line. Errors are in half-widths (hw) and in bounds (b); a weak constant has a question mark."""
    words = [
        f"{record['seed']:5} {record['family']:16} {record['noise']:16} {record['sensors']:2} x {record['frames']:3}"
    ]
    words += [f"{record['start']:15}", record.get("omission"), f"{record['status']:14}"]
    words += [f"[{record[key]}]" for key in ("said", "cause") if record[key]]
    for name, u in record["unknowns"].items():
        if "bound" not in u and u["covers"] is not None:
            words.append(f"{name} covers {u['covers']:.0%}, reach {u['reach'] or 0:.1f};")
        elif u.get("error") is None:
            words.append(f"{name}{'?' if is_weak(u) else ''} null;")
        else:
            widths = u["error"] / u["half_width"] if u["half_width"] else np.inf
            words.append(f"{name}{'?' if is_weak(u) else ''} {widths:+.2f} hw {u['error'] / u['bound']:+.1f} b;")
    return " ".join(filter(None, [*words, f"{record['seconds']:.1f} s"]))


def report(part, records):
    part = "problems" if part == "measured" else part  # The same figures and targets.
    total = summarise(records)
    lines = [f"\n{'':28}" + "".join(f"{name:>14}" for name in COLUMNS[part])]
    for label, group in ({"all": records} | slices(records)).items():
        figures = summarise(group)
        lines.append(f"{label:28}" + "".join(f"{show(name, figures[name]):>14}" for name in COLUMNS[part]))
        if part == "problems" and figures["intervals"] >= 150 and figures["coverage"] < 0.88:
            lines[-1] += "  UNDER 88%"
    listings = {"Failed": [record for record in records if record["cause"]]}
    if part == "problems":
        listings[f"Far: ok, with a truth beyond {FAR} times the distance to its interval's end"] = filter(
            is_far, records
        )
    if part == "omitted":
        listings["Ok, with an interval that misses"] = filter(is_ok_but_misses, records)
    listings["Slowest"] = sorted(records, key=lambda record: -record["seconds"])[:5]
    for title, listed in listings.items():
        if described := [describe(record) for record in listed]:
            lines += ["", title, *described]
    lines += ["", ", ".join(f"{status} {n} ({n / len(records):.1%})" for status, n in total["statuses"].items())]
    lines.append(
        f"{total['no interval']} unknowns have no interval; {total['no value']} determined ones have no value."
    )
    judged = {"": total}
    if part == "small":  # Each kind has errors of its own size.
        kinds = sorted({record["omission"] for record in records})
        judged = {f"{kind}: ": summarise([r for r in records if r["omission"] == kind]) for kind in kinds}
    for prefix, figures in judged.items():
        for name, low, high in TARGETS[part]:
            verdict = "met" if low <= figures[name] <= high else "MISSED"
            lines.append(
                f"{prefix}{name} {show(name, figures[name])}, target {show(name, low)} to {show(name, high)}: {verdict}"
            )
    return "\n".join(lines)
