# Oxygen demand and dissolved oxygen along a river, with a shared law of decay.
b_t = D*b_xx - v*b_x - decay(b)
o_t = D*o_xx - v*o_x - decay(b) + k*(1 - o)
x in [0, 12], 48 cells
t in [0, 3], 61 frames, step 0.01
b = 0.5 at x = 0
o = 1 at x = 0
open at x = 12
unknown D, v, k
shared decay(b)
simulate:
  D ~ uniform(0.3, 0.6)
  v ~ uniform(0.5, 1)
  k ~ uniform(0.5, 1.5)
  decay(b) = 0.6*b/(1 + b)
  b ~ gp(length=1.5, min=0, max=1)
  o ~ gp(length=1.5, min=0.5, max=1)
