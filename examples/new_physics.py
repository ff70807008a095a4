"""New physics in ten lines: a drug diffuses into a spherical tumour, and is taken up by an unknown law."""

import pdedsl

TUMOUR = """
c_t = D*(c_rr + 2/r*c_r) - uptake(c)
r in [0, 1], 40 cells
t in [0, 2], 41 frames
c = 1 at r = 1
c = 0 at t = 0
unknown D, uptake(c)
simulate:
  D = 0.1
  uptake(c) = 0.8*c
"""

print(pdedsl.check(TUMOUR))
print(pdedsl.fit(TUMOUR, pdedsl.simulate(TUMOUR, noise=0.005)))
