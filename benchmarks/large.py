"""Movies and maps: `fit` with default settings on large data from separate solvers.

    python benchmarks/large.py [CASE ...] [--first SEED] [--count N]

A constant's error is given in half-widths of its interval, so under 1 is covered. A map's band should cover 95%.
"""

import argparse
import logging
import resource
import time

import numpy as np
from movies import boxes, rings
from scipy.interpolate import RegularGridInterpolator

import pdedsl

CASES = {
    "decay": boxes.decay,
    "defect": boxes.defect,
    "fitzhugh_nagumo": boxes.fitzhugh_nagumo,
    "navier_stokes": rings.navier_stokes,
    "kdv": rings.kdv,
    "darcy": boxes.darcy,
}


def of_constant(found, truth):
    low, high = found.interval
    miss = (truth - found.value) / (high - found.value if truth > found.value else found.value - low)
    return f"{100 * (found.value / truth - 1):+.3g}% ({abs(miss):.2f} half-widths)"


def of_map(result, name, truth):
    found, centres = result.signals[0].coefficients[name], np.ix_(*map(boxes.centres, truth.shape))
    value, (low, high) = found(*centres), (RegularGridInterpolator(found.at, end)(centres) for end in found.interval)
    error, middle = np.linalg.norm(value - truth) / np.linalg.norm(truth), np.sqrt(truth.min() * truth.max())
    covered, width = np.mean((low <= truth) & (truth <= high)), np.median((high - low) / 2 / truth)
    classed = np.mean((value > middle) == (truth > middle))
    return (
        f"{error:.2%} in L2, {covered:.1%} covered at a median half-width of {width:.1%}, {classed:.1%} classed rightly"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=1)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.cases or CASES:
        for seed in range(options.first, options.first + options.count):
            case, began = CASES[name](seed), time.perf_counter()
            result = pdedsl.fit(case.text, case.data)
            seconds, (signal,) = time.perf_counter() - began, result.signals
            errors = [
                f"{key} "
                + (of_map(result, key, truth) if np.ndim(truth) else of_constant(signal.coefficients[key], truth))
                for key, truth in case.truth.items()
            ]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(
                f"{name} {seed}: {signal.status}, {seconds:.1f} s, peak so far {peak:.2f} GB; {'; '.join(errors)}",
                *signal.notes,
                flush=True,
            )


if __name__ == "__main__":
    main()
