"""Trains every time-dependent catalogue family but the recipes with its defaults, clean and at 5% noise.

python benchmarks/catalogue.py [FAMILY ...]
"""

import sys
import time

from laboratory import RECIPES

import pdedsl

for name in sys.argv[1:] or [name for name in pdedsl.families() if name not in RECIPES]:
    if pdedsl.check(name).family.steady:
        continue
    for noise in (0.0, 0.05):
        began = time.process_time()
        scores = pdedsl.train(name, noise=noise).scores
        errors = ", ".join(
            f"{unknown} {entry['median_relative_error']:.2%}" for unknown, entry in scores["coefficients"].items()
        )
        summary = (
            f"forecast MSE {scores['prediction_mse']:.1e}; {scores['statuses']}; {time.process_time() - began:.0f} s"
        )
        print(f"{name}, {noise:.0%} noise: median error {errors}; {summary}", flush=True)
