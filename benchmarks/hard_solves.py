"""Is the solver ever silently wrong? Drawn problems with exact solutions, simulated with default settings.

    python benchmarks/hard_solves.py [--first SEED] [--count 300] [--kind NAME] [-v]
    python benchmarks/hard_solves.py --show SEED

The true error is measured like the reported one: the RMS over all frames and points as a share of the field's standard
deviation, for the worst field. A problem fails if it is not `ok`, or if its true error is over both the tolerance and
3 times the reported one. The ratio is the true error over the reported one, where the true one is over the tolerance.
"""

import argparse
import itertools
import logging
import time
from typing import NamedTuple

import numpy as np
from exact import KINDS, draw, kind_of

import pdedsl

TOLERANCE = 1e-4


class Outcome(NamedTuple):
    seed: int
    kind: str
    status: str
    true: float
    reported: float
    solver: str
    seconds: float

    @property
    def ratio(self):
        if self.status == "ok" and self.true <= TOLERANCE:
            return 0.0
        return self.true / self.reported if self.status == "ok" and self.reported > 0 else np.inf

    def __str__(self):
        return (
            f"{self.seed:5} {self.kind:17} {self.status:9} true {self.true:7.1e}  reported {self.reported:7.1e}  "
            f"{self.solver}  {self.seconds:.2f} s{'  FAILED' * (self.ratio > 3)}"
        )


def true_error(problem, data):
    """Infinite where the result holds a NaN, or where none of its points sees the solution vary."""
    axes = ["t"] * ("t" in data.dims) + [name for name in "xyzr" if name in data.dims]
    places = np.meshgrid(*(data[name].values for name in axes), indexing="ij", sparse=True)
    errors = []
    for name, exact in problem.exact(*[0.0] * ("t" not in axes), *places).items():
        assert np.isfinite(exact).all(), f"the reference for {name} is not finite"
        found = data[name].isel(signal=0).transpose(*axes).values
        with np.errstate(all="ignore"):
            errors.append(np.sqrt(np.mean((found - exact) ** 2)) / np.std(exact))
    return float(np.max(errors)) if np.isfinite(errors).all() else np.inf


def solve(seed):
    problem = draw(seed)
    began = time.perf_counter()
    try:
        data = pdedsl.simulate(problem.text)
    except Exception as error:
        message = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return Outcome(seed, problem.kind, "raised", np.inf, np.nan, message, time.perf_counter() - began)
    seconds = time.perf_counter() - began
    status, reported = str(data["signal_status"].values[0]), float(data.attrs["solver_error"])
    return Outcome(seed, problem.kind, status, true_error(problem, data), reported, data.attrs["solver"], seconds)


def summarise(outcomes):
    print(f"\n{'kind':17} {'count':>5} {'median error':>13} {'worst error':>12} {'worst ratio':>12} {'median s':>9}")
    for kind in KINDS:
        if rows := [(o.true, o.ratio, o.seconds) for o in outcomes if o.kind == kind]:
            errors, ratios, seconds = np.transpose(rows)
            print(
                f"{kind:17} {len(rows):5} {np.median(errors):13.1e} {errors.max():12.1e} {ratios.max():12.3g} "
                f"{np.median(seconds):9.2f}"
            )
    print(f"\nnot ok: {sum(o.status != 'ok' for o in outcomes)} of {len(outcomes)}")
    for factor in (3, 10):
        share = np.mean([o.ratio <= factor for o in outcomes])
        print(f"true <= max({factor} * reported, {TOLERANCE:g}): {share:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed")
    parser.add_argument("--count", type=int, default=300, help="how many problems")
    parser.add_argument("--kind", choices=KINDS, metavar="NAME", help=f"only the seeds of one of: {', '.join(KINDS)}")
    parser.add_argument("--show", type=int, metavar="SEED", help="print this problem's text, and solve nothing")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every problem, not only the failures")
    options = parser.parse_args()
    if options.show is not None:
        print(f"# {kind_of(options.show)}\n{draw(options.show).text}", end="")
        return
    logging.disable(logging.WARNING)
    seeds = (seed for seed in itertools.count(options.first) if options.kind in (None, kind_of(seed)))
    outcomes = []
    for outcome in map(solve, itertools.islice(seeds, options.count)):
        outcomes.append(outcome)
        if options.verbose or outcome.ratio > 3:
            print(outcome, flush=True)
    summarise(outcomes)


if __name__ == "__main__":
    main()
