# FRAP with binding: free (f) and bound (b) molecules return to a bleached disc, whose mean brightness is I.
f_t = D*laplace(f) - kon*f + koff*b
b_t = kon*f - koff*b
I = mean(f + b, r < 1[um])

r in [0, inf], cylinder
t in [0, 30[s]], 301 frames
f = koff/(kon + koff)*where(r < 1[um], 0, 1) at t = 0
b = kon/(kon + koff)*where(r < 1[um], 0, 1) at t = 0

unknown D, kon, koff

simulate:
  D ~ loguniform(1, 4)
  kon ~ loguniform(0.1, 0.4)
  koff ~ loguniform(0.15, 0.4)
  observe I
