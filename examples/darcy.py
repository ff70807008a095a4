"""Darcy flow: train without solutions, solve new media, and recover a medium from pressures. About two minutes."""

import sys

import numpy as np

import pdedsl

model = pdedsl.train("darcy", output="darcy.model", minutes=float(sys.argv[1]) if sys.argv[1:] else 1)
print(model)  # darcy.model/summary.png shows an input, its solution, the flow and the error.

# The network's answer is kept where its estimated error is under `tol`, and finished classically elsewhere.
media = pdedsl.simulate("darcy", n=3, seed=1)["nu"].values
media[2] = 1
media[2, 20, :] = media[2, :, 40] = 1000
print(pdedsl.predict(model, {"nu": media}, tol=0.01))

INVERSE = """
-div(nu*grad(u)) = 1
x in [0, 1], 33 points
y in [0, 1], 33 points
u = 0 on boundary
unknown nu(x, y)
simulate:
  nu(x, y) = 3 + 6*exp(-((x - 0.35)^2 + (y - 0.6)^2)/0.08)
"""
pressures = pdedsl.simulate(INVERSE, noise=0.01)[["u"]]
result = pdedsl.fit(INVERSE, pressures, report="darcy_fit.html")
print(result)
nu = result.signals[0].coefficients["nu"]
x, y = np.ix_(*nu.at)
true = 3 + 6 * np.exp(-((x - 0.35) ** 2 + (y - 0.6) ** 2) / 0.08)
print(f"relative error of nu: {np.linalg.norm(nu.value - true) / np.linalg.norm(true):.1%}")
