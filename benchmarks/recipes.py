"""The recipes of docs/recipes.md on data from closed forms: do the intervals cover, and how long does a fit take?

python benchmarks/recipes.py [RECIPE ...] [--first SEED] [--count N] [-v]
"""

import argparse
import logging
import time
from collections import Counter

import numpy as np
from laboratory import RECIPES, draw

import pdedsl


def covers(entry, truth):
    """1 or 0; for a function, the share of its table."""
    low, high = np.array(entry["interval"] or [None, None], float).T
    true = truth(np.array(entry["at"])) if callable(truth) else truth
    return float(np.mean(~(true < low) & ~(true > high))) if entry["interval"] else 0.0


def run(name, seeds, verbose=False):
    """Each draw's status, seconds, and whether each coefficient is covered."""
    for seed in seeds:
        truth, tables = draw(name, seed)
        began = time.perf_counter()
        result = pdedsl.fit(name, tables)
        seconds, signals = time.perf_counter() - began, result.to_json()["signals"]
        if verbose:
            print(f"\n{name}, seed {seed}, {seconds:.2f} s: {truth}\n{result}", flush=True)
        status = next((signal["status"] for signal in signals if signal["status"] != "ok"), "ok")
        yield status, seconds, {key: covers(signals[0]["coefficients"][key], truth[key]) for key in truth}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="RECIPE")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed")
    parser.add_argument("--count", type=int, default=50, help="how many draws of each")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each result too")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    every = []
    for name in options.names or RECIPES:
        seeds = range(options.first, options.first + options.count)
        statuses, seconds, covered = zip(*run(name, seeds, options.verbose), strict=True)
        counts = ", ".join(f"{key} {sum(own[key] for own in covered):.3g}" for key in covered[0])
        warm = seconds[1:] or seconds
        times = f"median {np.median(warm):.2f} s, longest {max(warm):.2f} s"
        print(f"{name}: of {len(seeds)}, covered {counts}; {dict(Counter(statuses))}; {times}", flush=True)
        every += [share for own in covered for share in own.values()]
    print(f"over all: {np.mean(every):.1%} of {len(every)} intervals")


if __name__ == "__main__":
    main()
