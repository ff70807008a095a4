"""Can a fit be trusted? Problems drawn from seeds, with data from a separate solver, fitted with default settings.

    python benchmarks/calibration.py [problems|measured|small|leading|omitted] [--first SEED] [--count N] [--log FILE]
    python benchmarks/calibration.py --report FILE

problems  The text is right. A fit is `right` if it is `ok`, or `unidentifiable` where a constant's Cramér-Rao bound is
          over 20% of its value. The other constants are `determined`: error/bound is their RMS error, and width/bound
          their median half-width, in bounds. A slice's size is its number of intervals.
measured  The same, where the data are a mean, a flux, a lumped state or a detector's reading.
small     The data hold a small effect that the text lacks. width/error is the median half-width over the RMS error,
          both as shares of the truth.
leading   The text lacks a leading term, so that its best fit misses by over 30% of the spread.
omitted   The text lacks a moderate loss, source or drift, under each kind of noise.
"""

import argparse
import json
import logging
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from drawn import PARTS, describe, draw, judge, report, summarise

import pdedsl

__all__ = ["draw", "judge", "run", "summarise"]


class OutOfTime(BaseException):
    """Not an Exception, so that a fit cannot take it for a trial value that failed."""


def interrupt(*_):
    raise OutOfTime


def fit(problem, limit):
    """The signal's result, or the cause of the failure."""
    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        return pdedsl.fit(problem.text, problem.data).to_json()["signals"][0]
    except OutOfTime:
        return {"status": "timed_out", "cause": f"over {limit:g} s"}
    except Exception as error:
        return {"status": "raised", "cause": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def run(seed, part="problems", limit=60, verbose=False):
    """Draws, fits and judges one problem."""
    problem = draw(seed, part)
    began = time.perf_counter()
    result = fit(problem, limit)
    seconds = time.perf_counter() - began
    if verbose:
        print(f"\n{problem.text}truth {problem.truth}\nbounds {problem.bounds}\n{json.dumps(result)}", flush=True)
    return judge(problem, result, seconds)


def run_all(seeds, jobs, *settings):
    """Records, in the order in which they end."""
    if jobs == 1:
        logging.disable(logging.WARNING)
        yield from (run(seed, *settings) for seed in seeds)
        return
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Read by the workers, which start afresh.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), logging.disable, (logging.WARNING,))
    try:
        for future in as_completed([pool.submit(run, seed, *settings) for seed in seeds]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def print_reports(records):
    latest = {(record["part"], record["seed"]): record for record in records}
    for part in PARTS:
        if chosen := [latest[key] for key in sorted(latest) if key[0] == part]:
            print(f"\n{part}{report(part, chosen)}")


def seed_list(text):
    return [int(seed) for seed in text.split(",")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=PARTS, default="problems")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed")
    parser.add_argument("--count", type=int, default=500, help="how many problems")
    parser.add_argument("--seeds", type=seed_list, metavar="3,17", help="these seeds, in place of --first and --count")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--limit", type=float, default=60, metavar="SECONDS", help="a fit that takes longer has failed")
    parser.add_argument("--log", type=Path, metavar="FILE", help="append a line of JSON for each problem")
    parser.add_argument("--report", type=Path, metavar="FILE", help="report on a log; a seed's last record counts")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each text and whole result too")
    options = parser.parse_args()
    if options.report:
        print_reports(map(json.loads, options.report.read_text().splitlines()))
        return
    seeds = options.seeds or range(options.first, options.first + options.count)
    records = []
    for record in run_all(seeds, options.jobs, options.part, options.limit, options.verbose):
        records.append(record)
        print(describe(record), flush=True)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(record), file=log)
    print_reports(records)


if __name__ == "__main__":
    main()
